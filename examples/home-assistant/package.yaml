# Home Assistant's side. Save it as edge.yaml beside configuration.yaml, and add there:
#
#   homeassistant:
#     packages:
#       edge: !include edge.yaml

script:
  # A decision in a fixed form. It needs an AI task called Edge, from the Ollama integration.
  edge_washing:
    alias: Ask Edge about the washing
    fields:
      forecast:
        required: true
        selector:
          text:
    sequence:
      - action: ai_task.generate_data
        data:
          entity_id: ai_task.edge
          task_name: washing
          instructions: "The forecast is: {{ forecast }}. Can the washing dry outside, and in how many hours?"
          structure:
            outside:
              required: true
              selector:
                boolean:
            hours:
              required: true
              selector:
                number: { min: 1, max: 24 }
        response_variable: answer
      - action: persistent_notification.create
        data:
          title: Washing
          message: "Hang it {{ 'outside' if answer.data.outside else 'inside' }} for {{ answer.data.hours }} hours."

  # A question over MQTT, for whichever board is next. Its answer becomes the state of sensor.edge_answer.
  edge_ask:
    alias: Ask Edge
    fields:
      question:
        required: true
        selector:
          text:
    sequence:
      - action: mqtt.publish
        data:
          topic: edge/ask/home-assistant
          payload: "{{ question }}"
          qos: 1

mqtt:
  sensor:
    - name: Edge answer
      state_topic: edge/reply/home-assistant
      qos: 1
