"""OpenAI's requests and replies, which both HTTP and MQTT carry."""
