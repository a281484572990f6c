"""The modules that the `correction` extra brings."""

CORRECTION_MODULES = (
    "anyio",
    "bs4",
    "huggingface_hub",
    "openai",
    "pooch",
    "sentencepiece",
    "tabulate",
    "transformers",
)
