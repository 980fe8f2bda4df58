"""A number that says what it is."""

from dataclasses import dataclass, fields
from typing import Any, Literal

Kind = Literal["exact", "estimate", "bound"]


@dataclass(frozen=True)
class Estimate:
    """A log-likelihood in nats a row, or a log Z, with how it was found and how far to trust it."""

    value: float
    stderr: float
    """The Monte Carlo error of `value`; 0 if nothing was sampled."""
    kind: Kind
    """A "bound" lies below the true value, apart from its `stderr`."""
    method: str
    binarization: str | None = None
    """How the data became states of discrete units; None for real-valued data."""
    row_stderr: float | None = None
    """The error from scoring these rows and not others: their deviation over the root of their number."""
    effective_samples: float | None = None
    """How many equally weighted AIS runs would be as good as those that were made."""
    reverse: "Estimate | None" = None
    """The same quantity by reverse AIS, which tends to err the other way."""
    log_partition: "Estimate | None" = None
    """The log Z that went into a likelihood."""
    doubts: tuple[str, ...] = ()
    """Why the value cannot be trusted, and which setting to raise."""

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        parts = [f"{self._figure()} ({self._label()})"]
        if self.reverse is not None:
            parts.append(f"reverse AIS gives {self.reverse._figure()}")
        if self.binarization is not None:
            parts.append(f"binarization: {self.binarization}")
        return "\n".join(["; ".join(parts), *(f"Doubt: {doubt}" for doubt in self.doubts)])

    def _figure(self) -> str:
        return f"{self.value:.3f} ± {self.stderr:.2g}" if self.stderr else f"{self.value:.3f}"

    def _label(self) -> str:
        kind = "lower bound" if self.kind == "bound" else self.kind
        return kind if kind == self.method else f"{kind}, {self.method}"

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, without the fields that do not apply."""
        plain: dict[str, Any] = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Estimate):
                plain[field.name] = value.to_dict()
            elif value is not None and value != ():
                plain[field.name] = list(value) if isinstance(value, tuple) else value
        return plain
