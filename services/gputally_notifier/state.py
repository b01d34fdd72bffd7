"""What each target has been told, kept in a file so that a restart neither repeats nor loses a message."""

import hashlib
from pathlib import Path

from pydantic import BaseModel, ValidationError

from gputally_notifier.schedule import Episode
from gputally_runtime.files import write_privately
from gputally_runtime.logs import log
from gputally_runtime.settings.notify import NotifyTarget

FILE_NAME = "notifier.json"


class State(BaseModel):
    sources: set[str] = set()
    targets: dict[str, list[Episode]] = {}


def target_id(target: NotifyTarget) -> str:
    """The same for as long as the target's URL and filters are, wherever it stands in the list."""
    return hashlib.sha256(target.model_dump_json(exclude={"after_seconds"}).encode()).hexdigest()[:16]


def load(folder: Path) -> State:
    file = folder / FILE_NAME
    try:
        return State.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return State()
    except ValidationError:
        kept = file.replace(file.with_suffix(".damaged"))
        log.warning(f"{file} is damaged, so open findings will be sent again", moved_to=str(kept))
        return State()


def save(folder: Path, state: State) -> None:
    write_privately(folder / FILE_NAME, [state.model_dump_json()])
