"""From a folder, a hub id or a short name to a folder on this machine."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..compat import MODEL_ALIASES
from ..errors import CheckpointError

DEFAULT_MODEL = "convaiinnovations/laya"
STARTER = Path(__file__).parent.parent / "starter"
WEIGHTS, AGENT_CONFIG, ENCODER_CONFIG = "model.safetensors", "rl_agent_config.json", "encoder/config.json"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer/tokenizer.json", "tokenizer/tokenizer_config.json"
FILES = (AGENT_CONFIG, ENCODER_CONFIG, TOKENIZER_CONFIG, TOKENIZER, WEIGHTS)

SUBFOLDERS = {"english": None, "multilingual": "multilingual", "typed-decisions": "typed-decisions"}
# Each published checkpoint also has a repository to itself.
STANDALONE = {
    name: f"{DEFAULT_MODEL}-{folder}" if folder else DEFAULT_MODEL for name, folder in SUBFOLDERS.items()
}
ALIASES = {name: name for name in SUBFOLDERS} | MODEL_ALIASES


def canonical_name(name: str) -> str:
    return ALIASES.get(key := name.strip().lower(), key)


def locate(
    name: str | Path,
    subfolder: str | None = None,
    revision: str | None = None,
    token: str | None = None,
    local_files_only: bool = False,
    files: Sequence[str] = FILES,
) -> Path:
    """Files that are already cached are used with no network call."""
    folder, short = Path(name).expanduser(), name.lower() if isinstance(name, str) else None
    if not (folder / (subfolder or "") / files[0]).is_file():
        if short == "starter":
            return STARTER
        if short in ALIASES:
            name, subfolder = DEFAULT_MODEL, subfolder or SUBFOLDERS[ALIASES[short]]
        elif folder.is_dir():
            return folder / (subfolder or "")
        elif not short or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", short) or folder.parent.is_dir():
            raise CheckpointError(
                f"{name} is not a folder, a hub id (owner/name) or one of: starter, {', '.join(SUBFOLDERS)}"
            )
        paths = [f"{subfolder}/{file}" if subfolder else file for file in files]
        folder = _fetch(str(name), paths, revision, token, local_files_only)
    return folder / (subfolder or "")


def _fetch(repo: str, paths: list[str], revision: str | None, token: str | None, offline: bool) -> Path:
    import huggingface_hub as hub

    cached = [hub.try_to_load_from_cache(repo, path, revision=revision) for path in paths]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0]).removesuffix(paths[0]))
    for path in paths:
        try:
            file = hub.hf_hub_download(repo, path, revision=revision, token=token, local_files_only=offline)
        except Exception as error:  # the hub client lets its HTTP library's errors through
            reason = "it is not in the cache" if offline else re.split(r"\n|\. ", str(error).strip())[0]
            raise CheckpointError(
                f"could not fetch {path} from {repo} ({reason}). Check the name, your connection and "
                "HF_TOKEN, or give a local folder. The bundled model 'starter' needs no download"
            ) from error
        folder = Path(file.removesuffix(path))
        revision = folder.name  # the commit of the first file, so that a moving branch cannot mix two
    return folder
