"""From chat messages to a prompt, and from tokens to the text, reasoning and tool calls of a reply."""
