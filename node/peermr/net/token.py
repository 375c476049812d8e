"""The cluster's secret: whoever holds it can run code on every node."""

import os
from contextlib import suppress
from pathlib import Path

from peermr.errors import Refused

TOKEN_VARIABLE = "PEERMR_TOKEN"
# Anyone who can connect gets the certificate, and can then guess tokens offline.
MIN_TOKEN_CHARACTERS = 32


def load_token() -> str:
    """The token in the environment, or else in the user's token file, which is made if missing."""
    if TOKEN_VARIABLE in os.environ:
        return _checked(os.environ[TOKEN_VARIABLE], TOKEN_VARIABLE)
    path = token_path()
    try:
        if not path.exists():
            _create(path)
        return _checked(path.read_text("utf-8"), f"the token in {path}")
    except (OSError, UnicodeDecodeError) as error:
        raise Refused(
            f"cannot use the token file {path}: {error}; set {TOKEN_VARIABLE} instead"
        ) from error


def token_path() -> Path:
    """In ~/.config on every system, so that one command copies it to any machine."""
    from platformdirs import unix, user_config_path

    path = unix.Unix("peermr").user_config_path / "token"
    earlier = user_config_path("peermr") / "token"  # where releases up to 0.2.0 made it on macOS
    return earlier if os.path.exists(earlier) and not os.path.exists(path) else path


def _checked(text: str, origin: str) -> str:
    token = text.strip()
    if len(token) < MIN_TOKEN_CHARACTERS:
        raise Refused(
            f"{origin} has {len(token)} characters, and needs {MIN_TOKEN_CHARACTERS} or more; "
            "`openssl rand -hex 32` makes a good one"
        )
    return token


def _create(path: Path) -> None:
    import tempfile

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(os.urandom(32).hex() + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        # Of several processes that start at once, one wins, and all read its token.
        with suppress(FileExistsError):
            os.link(draft.name, path)
