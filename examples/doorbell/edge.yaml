# The board's side of a doorbell: edge serve --config examples/doorbell/edge.yaml
version: 1
model: HuggingFaceTB/SmolVLM-256M-Instruct

mqtt:
  url: mqtt://localhost

  # A camera that you can program publishes its picture on edge/ask/doorbell, as ring.py does.
  clients:
    doorbell: &question
      prompt: Is there a person in this picture?
      choices: [Yes, No]

  # Frigate publishes pictures on topics of its own. The answer comes on doorbell/<camera>/person.
  rules:
    frigate:
      <<: *question
      topic: frigate/+/person/snapshot
      reply_topic: doorbell/+/person
      interval: 10
