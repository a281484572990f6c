"""The modules that the `correction` extra brings."""

CORRECTION_MODULES = (
    "anyio",
    "bs4",
    "filelock",
    "huggingface_hub",
    "openai",
    "peft",
    "pooch",
    "pydantic",
    "sentencepiece",
    "tabulate",
    "transformers",
)
