"""From a folder, a hub id or a short name to a folder on this machine."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..compat import MODEL_ALIASES
from ..errors import CheckpointError
from ..files import atomic_write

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
    """Files that are already cached are used with no network call, unless `revision` is "main"."""
    folder, short = Path(name).expanduser(), name.lower() if isinstance(name, str) else ""
    if not (folder / (subfolder or "") / files[0]).is_file():
        if short == "starter":
            return STARTER
        if short in ALIASES:
            name, subfolder = DEFAULT_MODEL, subfolder or SUBFOLDERS[ALIASES[short]]
        elif short not in STANDALONE.values():
            if folder.is_dir():
                return folder / (subfolder or "")
            _check_hub_id(name, revision)
        folder = _fetch(str(name), subfolder, files, revision, token, local_files_only)
    return folder / (subfolder or "")


def _check_hub_id(name: str | Path, revision: str | None) -> None:
    """Keep a mistyped path from being sent to the hub."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise CheckpointError(
            f"{name} is not a folder, a hub id (owner/name) or one of: starter, {', '.join(SUBFOLDERS)}"
        )
    if (owner := Path(name).parent).is_dir() and not revision and not _repo_cache(name).is_dir():
        raise CheckpointError(
            f"{name} is not a folder, though {owner} is. To fetch it from the hub, give revision 'main'"
        )


def _fetch(
    repo: str,
    subfolder: str | None,
    files: Sequence[str],
    revision: str | None,
    token: str | None,
    offline: bool,
) -> Path:
    """The snapshot that holds `files`.

    The checkpoints of a repository share the cache's `refs/main`, which fetching any one of them moves. So
    each keeps its commit in a ref of its own, which also saves that snapshot from `hf cache prune`.
    """
    paths = [f"{subfolder}/{file}" if subfolder else file for file in files]
    cache = _repo_cache(repo)
    if revision and revision != "main":
        named = _complete(cache, [_commit(cache / "refs" / revision), revision], paths)
        return named or _download(repo, paths, revision, token, offline)
    own_ref = cache / "refs" / "--".join(["laya-mlx", *Path(subfolder or "").parts])
    snapshot = _complete(cache, _candidates(cache, own_ref), paths)
    if not snapshot or (revision and not offline):
        try:
            snapshot = _download(repo, paths, "main", token, offline)
        except CheckpointError:
            if not snapshot:
                raise
            warnings.warn(f"could not refresh {repo}, so its cached copy is used", stacklevel=2)
    if _commit(own_ref) != snapshot.name:
        with suppress(OSError), atomic_write(own_ref) as draft:  # a cache may be read-only
            draft.write_text(snapshot.name)
    return snapshot


def _repo_cache(repo: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"models--{repo.replace('/', '--')}"


def _commit(ref: Path) -> str | None:
    return ref.read_text(errors="replace").strip() if ref.is_file() else None


def _candidates(cache: Path, own_ref: Path) -> Iterator[str | None]:
    """The commit last used, then main's, then the newest of those that are not another branch's or tag's."""
    yield _commit(own_ref)
    yield _commit(cache / "refs/main")
    named = {_commit(ref) for ref in cache.glob("refs/**/*") if not ref.name.startswith("laya-mlx")}
    for snapshot in sorted(cache.glob("snapshots/*"), key=lambda path: -path.stat().st_mtime):
        if snapshot.name not in named:
            yield snapshot.name


def _complete(cache: Path, commits: Iterable[str | None], paths: list[str]) -> Path | None:
    """The first of these commits' snapshots that has every file."""
    snapshots = (cache / "snapshots" / commit for commit in commits if commit)
    return next((one for one in snapshots if all((one / path).is_file() for path in paths)), None)


def _download(repo: str, paths: list[str], revision: str, token: str | None, offline: bool) -> Path:
    from huggingface_hub import hf_hub_download

    for path in paths:
        try:
            file = hf_hub_download(repo, path, revision=revision, token=token, local_files_only=offline)
        except Exception as error:  # the hub client lets its HTTP library's errors through
            reason = "it is not in the cache" if offline else re.split(r"\n|\. ", str(error).strip())[0]
            raise CheckpointError(
                f"could not fetch {path} from {repo} ({reason}). Check the name, your connection and "
                "HF_TOKEN, or give a local folder. The bundled model 'starter' needs no download"
            ) from error
        folder = Path(file.removesuffix(path))
        revision = folder.name  # the commit of the first file, so that a moving branch cannot mix two
    return folder
