"""Named conversations: how they are stored, listed and continued."""
