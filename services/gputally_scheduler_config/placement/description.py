"""What each format's writer hands back."""

from dataclasses import dataclass, field

from gputally_scheduler_config.documents import Document


@dataclass(frozen=True)
class Description:
    text: str
    filename: str
    notes: list[str]
    admitted: list[Document] = field(default_factory=list)
    """What the API server would have to admit, the pod last."""
    rule: str | None = None
