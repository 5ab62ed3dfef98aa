"""Model-written requests for prose. No two share a topic."""

PROSE = (
    "Write a short story about a lighthouse keeper.",
    "Why do the seasons change? Explain it to a child.",
    "Describe a walk through a market in the early morning.",
    "What should I think about before I adopt a dog?",
    "Write a letter to a friend about learning to bake bread.",
    "How did the printing press change Europe?",
    "Give me advice for my first week in a new job.",
)

# These come first, so that the memory of replies is like that of a board in use.
EARLIER_PROSE = (
    "How do bees make honey?",
    "Tell me about the history of the bicycle.",
    "What makes a good night's sleep?",
    "Explain how a rainbow forms.",
    "Write a short story about a lost train ticket.",
    "What is inflation, and why does it matter?",
    "How can I start to learn the guitar?",
    "Describe a storm at sea.",
    "Why did the Roman Empire fall?",
    "What should I pack for a weekend of camping?",
    "How does a refrigerator keep food cold?",
    "Write a thank-you note to a teacher.",
    "Why are wetlands worth protecting?",
    "How do vaccines work?",
    "What is the best way to memorise a speech?",
    "Describe a library late at night.",
    "How is paper made?",
    "Tell me about the moons of Jupiter.",
    "How can two neighbours settle an argument?",
    "Explain the rules of chess to a beginner.",
)
