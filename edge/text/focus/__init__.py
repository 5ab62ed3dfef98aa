"""The option `focus`: narrows a request's tools and their arguments to what the conversation is about."""
