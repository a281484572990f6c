"""Choosing a back end. Each is imported only when chosen, since both are slow to import."""

from typing import TYPE_CHECKING

from iclbook.chat.protocol import ChatModel

if TYPE_CHECKING:
    import torch

BATCH_SIZE, SERVER_SECONDS = 16, 120


def load_model(
    name: str | ChatModel,
    base_url: str,
    *,
    max_tokens: int,
    batch_size: int,
    device: "str | torch.device",
    dtype: str | None = None,
    timeout: float = SERVER_SECONDS,
    key_variable: str = "OPENAI_API_KEY",
) -> ChatModel:
    """The model `name` on the server at `base_url`, or on this machine if that is empty."""
    if not isinstance(name, str):
        if not isinstance(getattr(name, "identity", {}).get("model"), str):
            raise ValueError('a chat model needs `reply`, and an `identity` like {"model": "mine"}')
        return name
    if not base_url:
        from iclbook.chat.local import load_local

        return load_local(
            name, max_tokens=max_tokens, batch_size=batch_size, device=device, dtype=dtype
        )
    from iclbook.chat.server import ServerModel

    return ServerModel(
        name,
        base_url,
        max_tokens=max_tokens,
        concurrency=batch_size,
        timeout=timeout,
        key_variable=key_variable,
    )
