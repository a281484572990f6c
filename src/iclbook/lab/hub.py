"""Loading a pretrained model and its tokeniser, from a folder, the cache or the hub."""

import hashlib
import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch

from iclbook.lab.devices import enough_memory, pick_device
from iclbook.lab.onednn import prefers_onednn, use_onednn

_HUB_SECONDS = 5
# A blank tokeniser has its special tokens, and at most a sign for a space.
_BLANK_WORDS = 1
# What transformers reads of a folder. Notes, results and a trainer's state may lie there too.
_MODEL_FILES = (
    *("config.json", "generation_config.json", "adapter_*"),
    *("*.safetensors", "*.safetensors.index.json", "pytorch_model*"),
    *("tokenizer*", "*vocab*", "merges.txt", "special_tokens_map.json", "added_tokens.json"),
    *("*.model", "*.spm", "*.codes", "*.tiktoken", "tekken.json"),
    *("chat_template.*", "additional_chat_templates/*"),
)

# flan-t5 and SmolLM3 get the first two, though they work correctly. `_load` reports the third.
_NEEDLESS = re.compile(
    "(?s)Ignoring clean_up_tokenization_spaces|we will NOT tie them|LOAD REPORT.*(MISSING|MISMATCH)"
)
for _logger in ("transformers.tokenization_utils_tokenizers", "transformers.modeling_utils"):
    logging.getLogger(_logger).addFilter(lambda record: not _NEEDLESS.search(record.getMessage()))


class Pretrained(NamedTuple):
    """`revision` is that of `revision_of`."""

    model: Any
    tokenizer: Any
    revision: str | None


def cached_revision(name: str) -> str | None:
    """The commit of a hub's model in the Hugging Face cache, found without the network."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            return Path(config).parent.name
    return None


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def revision_of(name: str) -> str | None:
    """A digest of a folder's model, or else the cached commit of a hub's. It needs no network.

    The digest is of every byte, at about a gigabyte a second for each shard. It does not depend
    on the files' dates, or on where the folder lies.
    """
    if not (folder := Path(name)).is_dir():
        return cached_revision(name)
    if not (folder / "config.json").is_file():
        return None
    found = {path for pattern in _MODEL_FILES for path in folder.glob(pattern) if path.is_file()}
    names = sorted(path.relative_to(folder).as_posix() for path in found)
    with ThreadPoolExecutor() as pool:
        digests = pool.map(_file_digest, (folder / one for one in names))
    listing = "".join(f"{digest} {one}\n" for digest, one in zip(digests, names, strict=True))
    return f"sha256:{hashlib.sha256(listing.encode()).hexdigest()[:32]}"


def _check_tokenizer(tokenizer: Any, name: str, config: Any) -> None:
    """For files that are not there, transformers takes blanks and defaults."""
    from transformers.utils import cached_file

    if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) <= _BLANK_WORDS:
        raise OSError("its tokeniser's files are missing, such as tokenizer.json")
    # Older models have no such file, and then the default end token is theirs.
    ends = getattr(config.get_text_config(), "eos_token_id", None)
    if tokenizer.eos_token_id not in (ends if isinstance(ends, list) else [ends]):
        try:
            cached_file(name, "tokenizer_config.json", local_files_only=True)
        except OSError:
            raise OSError("its tokenizer_config.json is missing") from None


def _load(name: str, dtype: str, *, cached: bool) -> tuple[Any, Any]:
    import transformers

    bars = transformers.logging
    (bars.disable_progress_bar if cached else bars.enable_progress_bar)()
    options: dict[str, Any] = {"local_files_only": cached, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(name, **options)
    # Before the weights, so that a download that breaks off never looks complete.
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    except (TypeError, ValueError) as error:
        raise OSError(f"its tokeniser's files are missing or damaged: {error}") from None
    _check_tokenizer(tokenizer, name, config)
    kind = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    model, report = getattr(transformers, kind).from_pretrained(
        name, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    if lacking := [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]:
        raise ValueError(
            f"{len(lacking)} of its weights, such as {min(lacking)}, are not in its files in the "
            "shape that config.json gives, and would be random"
        )
    return model, tokenizer


def _require_on_hub(name: str) -> None:
    """One quick request, where transformers would retry every file of a hub that is not there."""
    import huggingface_hub

    try:
        url = huggingface_hub.hf_hub_url(name, "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=_HUB_SECONDS)
    except (huggingface_hub.errors.HfHubHTTPError, ValueError):
        raise OSError(
            "no such folder, and the hub does not offer it (a gated one needs HF_TOKEN)"
        ) from None
    except Exception as error:
        # The hub's client passes on the errors of whichever HTTP library it is built on.
        raise OSError(
            "it is not in the cache, and the hub cannot be reached: connect once, or name a folder"
        ) from error


def load_pretrained(
    name: str, *, device: str | torch.device = "auto", dtype: str | None = None
) -> Pretrained:
    """A causal or encoder-decoder model. An `OSError` says that it cannot be had, and why."""
    from safetensors import SafetensorError

    place = pick_device(device)
    dtype = dtype or ("float32" if place.type == "cpu" else "auto")
    try:
        try:
            model, tokenizer = _load(name, dtype, cached=True)
        except OSError:
            if Path(name).is_dir():
                raise
            _require_on_hub(name)
            model, tokenizer = _load(name, dtype, cached=False)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise OSError(f"cannot load the model {name!r}: {cause}") from None
    if prefers_onednn(place):
        use_onednn(model)
    with enough_memory(f"the weights of {name!r}"):
        return Pretrained(model.to(place).eval(), tokenizer, revision_of(name))
