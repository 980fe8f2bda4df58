"""How a likelihood is found."""

from typing import Annotated, Literal

from pydantic import Field

from dbn.settings import Auto, Count, Settings, Whole


class LikelihoodSettings(Settings):
    method: Literal["auto", "exact", "ais", "bound"] = "auto"
    """`auto` sums exactly if that takes seconds, else samples; `exact` insists on sums, `ais` on sampling
    log Z, and `bound` on the lower bound of a DBN or DBM."""
    runs: Annotated[Count, Field(ge=2, le=100_000)] = 100
    """The number of AIS chains."""
    temperatures: Auto | Annotated[Count, Field(ge=2, le=10_000_000)] = "auto"
    """The length of each AIS chain; `auto` grows with the model, from 5,000 to 14,500."""
    importance_samples: Auto | Annotated[Count, Field(le=100_000)] = "auto"
    """The draws a row in a DBN's bound, which more of them tighten; 1 gives the variational bound, and `auto`
    from 100 for a small model to 10 for a large one."""
    posterior_steps: Annotated[Whole, Field(le=100_000)] = 0
    """The annealing steps from mean field to each row's posterior, which tighten a DBM's bound; 0 gives the
    mean-field bound."""
    reverse_rows: Annotated[Whole, Field(le=100_000)] = 25
    """The number of rows that reverse AIS starts from; 0 switches it off."""
