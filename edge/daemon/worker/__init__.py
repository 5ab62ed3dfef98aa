"""The process that holds the models. All of it can be lost, since the service can ask for it again."""
