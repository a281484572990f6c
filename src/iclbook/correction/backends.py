"""Choosing a back end. Each is imported only when chosen, since both are slow to import."""

from pathlib import Path
from typing import TYPE_CHECKING

from iclbook.correction.chat import ChatModel

if TYPE_CHECKING:
    import torch

SERVER_SECONDS = 120


def load_model(
    name: str,
    base_url: str | None,
    *,
    max_tokens: int,
    batch_size: int,
    device: "str | torch.device",
    dtype: str | None = None,
    adapter: Path | None = None,
    timeout: float = SERVER_SECONDS,
    key_variable: str = "OPENAI_API_KEY",
) -> ChatModel:
    """The model `name` on the server at `base_url`, or on this machine if that is None."""
    if base_url is None:
        from iclbook.correction.local import load_local

        return load_local(
            name,
            max_tokens=max_tokens,
            batch_size=batch_size,
            device=device,
            dtype=dtype,
            adapter=adapter,
        )
    if adapter is not None:
        raise ValueError("an adapter needs a local model, not one behind base_url")
    from iclbook.correction.server import ServerModel

    return ServerModel(
        name,
        base_url,
        max_tokens=max_tokens,
        concurrency=batch_size,
        timeout=timeout,
        key_variable=key_variable,
    )
