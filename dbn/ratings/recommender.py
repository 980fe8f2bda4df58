"""A trained ratings run that takes and gives the original ids."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn import __version__
from dbn.data.cells import listed, shown
from dbn.data.ratings import PAIR, id_text, load_ratings, rating_columns, read_columns, read_ratings
from dbn.errors import DBNError, warn
from dbn.files import write_tensors
from dbn.ratings.config import RatingsConfig, RatingsEvaluate, build_ratings_config
from dbn.ratings.evaluation import evaluate
from dbn.ratings.matrix import Matrix
from dbn.ratings.ranking import Ranker
from dbn.ratings.scale import IMPLICIT, Scale
from dbn.ratings.system import Coded, System
from dbn.validation import validated

NOT_FOR_RATINGS = "This is a ratings run, which can only recommend, predict and evaluate."


def held_out_split(splits: Mapping[str, pd.DataFrame], split: str) -> str:
    for name in ("test", "valid") if split == "auto" else (split,):
        if name in splits:
            return name
    name = "test" if split == "auto" else split
    raise DBNError(f"There are no {name} ratings to evaluate on. Set data.{name} or data.{name}_fraction.")


def _places(ids: pd.Index, wanted: Any, device: torch.device) -> Tensor:
    return torch.tensor(ids.get_indexer(wanted), device=device)


@dataclass(eq=False, repr=False)
class Recommender:
    """What `dbn.train` and `dbn.load` return for a ratings run.

    A table is a DataFrame or a file's path, with the training table's column names. Ids come back as text.
    """

    users: pd.Index
    items: pd.Index
    system: System
    seen: Matrix
    """Each user's items in the training table, the held-out ones too. It only strikes items off a list."""
    settings: RatingsConfig
    results: dict[str, Any] = field(default_factory=dict)
    """What the `evaluate` stage found, under that title."""

    @classmethod
    def untrained(
        cls, train: pd.DataFrame, whole: pd.DataFrame, settings: RatingsConfig, device: torch.device
    ) -> "Recommender":
        users, items = (pd.Index(whole[role].unique(), dtype=object) for role in PAIR)
        columns, ratings = rating_columns(settings.data), train["rating"].to_numpy()
        scale = IMPLICIT if columns.rating is None else Scale.of(ratings, is_stated=bool(columns.scale))

        def by_user(table: pd.DataFrame, levels: Tensor) -> Matrix:
            places = _places(users, table["user"], device), _places(items, table["item"], device)
            return Matrix.of(*places, levels.to(device), len(users))

        history = by_user(train, scale.nearest(ratings))
        system = System.untrained(history, len(items), scale, settings.model.by, settings.model.hidden)
        return cls(users, items, system, by_user(whole, torch.zeros(len(whole), dtype=torch.int64)), settings)

    def __repr__(self) -> str:
        return f"<Recommender of {len(self.items):,} items to {len(self.users):,} users>"

    @property
    def config(self) -> dict[str, Any]:
        return self.settings.to_dict()

    @property
    def description(self) -> str:
        text, scale = f"{len(self.users):,} users and {len(self.items):,} items", self.system.scale
        if self.system.rbm is None:
            return f"{text}, without ratings."
        levels = ", ".join(f"{level:.4g}" for level in scale.levels)
        return f"{text}. Levels: {levels}. A rating of {scale.mean:.3g} or more counts as liked."

    @cached_property
    def _ranker(self) -> Ranker:
        return Ranker(self.system)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise DBNError(NOT_FOR_RATINGS)

    transform = inverse_transform = sample = impute = score_samples = predict_proba = _refuse

    def coded(self, table: pd.DataFrame) -> Coded:
        device = self.system.device
        ratings = table["rating"].to_numpy() if "rating" in table else np.full(len(table), np.nan)
        return Coded(
            _places(self.users, table["user"], device), _places(self.items, table["item"], device), ratings
        )

    def predict(self, pairs: Any) -> np.ndarray:
        """The expected rating for each row of a table of users and items."""
        return self.predictions(pairs).iloc[:, -1].to_numpy()

    def predictions(self, pairs: Any) -> pd.DataFrame:
        """As `predict`, with each row's ids beside it."""
        if self.system.rbm is None:
            raise DBNError("This run was trained without ratings, so it predicts none. Use recommend.")
        table = read_columns(pairs, self.settings.data, PAIR)
        coded = self.coded(table)
        if len(unknown := table[~coded.is_known.cpu().numpy()]):
            warn(
                f"Pairs with an unknown user or item ({len(unknown):,} of {len(table):,}), such as "
                f"{listed(unknown.iloc[0])}, get the mean rating plus the bias of the known side."
            )
        return table.assign(rating=self.system.predict(coded)).set_axis(
            rating_columns(self.settings.data).names, axis=1
        )

    @torch.no_grad()
    def recommend(self, user: Any = None, n: int = 10, *, ratings: Any = None) -> pd.DataFrame:
        """The best `n` unseen items, with scores that sum to 1 over all unseen items.

        Give the id of a known `user`, or a new user's `ratings`: a dict from items to ratings, or a table.
        If the run has no rating column, a list of items will do.
        """
        if (user is None) == (ratings is None):
            raise DBNError("Give either a known user or a new user's ratings.")
        if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
            raise DBNError(f"n should be a whole number from 1, but is {shown(n)}.")
        if ratings is None:
            if (place := _places(self.users, [id_text(user)], self.system.device)) < 0:
                raise DBNError(
                    f"There is no user {shown(id_text(user))} in this run; its ids look like "
                    f"{listed(self.users[:3])}. For a new user, give a few ratings instead."
                )
            logits, seen = self._ranker.known(place)[0], self.seen.take(place).columns
        else:
            taken = self._new_user(ratings)
            logits, seen = self._ranker.new(taken)[0], taken.columns
        logits.index_fill_(0, seen, -torch.inf)
        best = logits.argsort(descending=True, stable=True)[: min(n, len(logits) - len(seen))]
        if not len(best):
            warn("This user has seen every item, so there is nothing to recommend.")
        scores = logits.softmax(0)[best].cpu().double().numpy()
        return pd.DataFrame({"item": self.items[best.cpu().numpy()], "score": scores})

    def _new_user(self, ratings: Any) -> Matrix:
        data, scale, device = self.settings.data, self.system.scale, self.system.device
        columns = rating_columns(data)
        if isinstance(ratings, Mapping | pd.Series):
            ratings = pd.DataFrame(
                list(ratings.items()), columns=[columns.item, columns.rating], dtype=object
            )
        elif isinstance(ratings, Iterable) and not isinstance(ratings, str | pd.DataFrame):
            if columns.rating is not None:
                raise DBNError("This run needs a rating for each item. Give a dict from items to ratings.")
            ratings = pd.DataFrame({columns.item: list(ratings)}, dtype=object)
        stated = columns.model_copy(update={"scale": columns.scale or (scale.levels[0], scale.levels[-1])})
        table = read_ratings(ratings, data.model_copy(update={"ratings": stated}), ["item"])
        items = _places(self.items, table["item"], device)
        unknown = table["item"][(items < 0).cpu().numpy()]
        if len(unknown) == len(table):
            raise DBNError(
                f"This run knows none of the items {listed(unknown)}; "
                f"its ids look like {listed(self.items[:3])}."
            )
        if len(unknown):
            warn(f"Unknown items are left out: {listed(unknown)}.")
        levels = scale.nearest(table["rating"].to_numpy()).to(device)
        return Matrix.of(torch.zeros_like(items), items, levels, 1).where(items >= 0)

    def evaluate(self, data: Any = None, **changes: Any) -> dict[str, Any]:
        """RMSE, recall@k and nDCG@k on a table of ratings, or on the run's held-out ones.

        The keywords are settings of the `evaluate` stage.
        """
        stage = self.settings.evaluate or RatingsEvaluate()
        settings, label = validated(RatingsEvaluate, stage.model_dump() | changes), {}
        if data is None:
            splits, _ = load_ratings(self.settings.data, self.settings.seed)
            label = {"split": held_out_split(splits, settings.split)}
            table = splits[label["split"]]
        else:
            table = read_ratings(data, self.settings.data)
        return label | evaluate(self.system, self._untrained_on(self.coded(table)), settings)

    def _untrained_on(self, coded: Coded) -> Coded:
        history, width = self.system.history, len(self.items)
        trained = coded.is_known & torch.isin(
            coded.users * width + coded.items, history.rows * width + history.columns
        )
        if trained.all():
            raise DBNError("The model was trained on every one of these pairs. Give held-out ratings.")
        if trained.any():
            warn(f"Pairs that the model was trained on ({int(trained.sum()):,}) are left out of the figures.")
        return coded.where(~trained)

    def save(self, path: str | Path) -> None:
        """Write the model file, which holds the training ratings too."""
        system, history = self.system, self.system.history
        tensors = {
            "history.starts": history.starts,
            "history.columns": history.columns.int(),
            "history.levels": history.levels.byte(),
            "seen.starts": self.seen.starts,
            "seen.columns": self.seen.columns.int(),
            **system.choices.state_dict(prefix="choices."),
            **(system.rbm.state_dict(prefix="rbm.") if system.rbm else {}),
        }
        ratings = {"users": list(self.users), "items": list(self.items), "scale": asdict(system.scale)}
        facts = {
            "written_by": __version__,
            "ratings": ratings,
            "config": self.config,
            "results": self.results,
        }
        write_tensors(Path(path).expanduser(), "model", tensors, facts)


def restore_recommender(
    tensors: dict[str, Tensor], facts: dict[str, Any], path: Path, device: torch.device
) -> Recommender:
    def under(start: str) -> dict[str, Tensor]:
        return {key.removeprefix(start): value for key, value in tensors.items() if key.startswith(start)}

    try:
        settings, scale = build_ratings_config(facts["config"]), Scale(**facts["ratings"]["scale"])
        users, items = (pd.Index(facts["ratings"][name], dtype=object) for name in ("users", "items"))
        history = Matrix(**{name: part.long() for name, part in under("history.").items()}).to(device)
        columns = tensors["seen.columns"].long()
        seen = Matrix(tensors["seen.starts"], columns, torch.zeros_like(columns)).to(device)
        system = System.untrained(history, len(items), scale, settings.model.by, settings.model.hidden)
        system.choices.load_state_dict(under("choices."))
        if system.rbm is not None:
            system.rbm.load_state_dict(under("rbm."))
        return Recommender(users, items, system, seen, settings, facts["results"])
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise DBNError(f"{path} is damaged: its description does not match its tensors.") from error
