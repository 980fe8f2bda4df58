"""A trained ratings run that takes and gives the original ids."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dbn.couplings.sparse import Matrix
from dbn.data import Dataset, DataSettings, Splits
from dbn.data.cells import listed, shown
from dbn.data.ratings import PAIR, id_text, load_ratings, rating_columns, read_columns, read_ratings
from dbn.errors import DBNError, warn
from dbn.files import under, write_tensors
from dbn.inference.ratings import RatingsEvaluate, evaluate_ratings
from dbn.models.ratings.links import Links
from dbn.models.ratings.ranking import Ranker
from dbn.models.ratings.scale import IMPLICIT, Scale
from dbn.models.ratings.system import Coded, System
from dbn.modes import plain_modes
from dbn.pipeline.fitted.base import Trained
from dbn.validation import validated

NOT_FOR_RATINGS = "This is a ratings run, which can only recommend, predict and evaluate."


def rating_splits(data: DataSettings, seed: int) -> tuple[Splits, pd.DataFrame]:
    """The splits, whose inputs are tables of ratings, and the table that they were cut from."""
    tables, whole = load_ratings(data, seed)
    return Splits(**{name: Dataset(table) for name, table in tables.items()}), whole


def _places(ids: pd.Index, wanted: Any, device: torch.device | None = None) -> Tensor:
    return torch.tensor(ids.get_indexer(wanted), device=device)


@dataclass(eq=False, repr=False)
class Recommender(Trained):
    """What `dbn.train` and `dbn.load` return for a ratings run.

    A table is a DataFrame or a file's path, with the training table's column names. Ids come back as text.
    """

    users: pd.Index
    items: pd.Index
    system: System
    seen: Matrix
    """Each user's items in the training table, the held-out ones too. It only strikes items off a list."""

    @classmethod
    def untrained(cls, train: pd.DataFrame, whole: pd.DataFrame, config: dict[str, Any]) -> "Recommender":
        users, items = (pd.Index(whole[role].unique(), dtype=object) for role in PAIR)
        columns, ratings, model = config["data"]["ratings"], train["rating"].to_numpy(), config["model"]
        scale = IMPLICIT if columns["rating"] is None else Scale.of(ratings, is_stated=bool(columns["scale"]))

        def by_user(table: pd.DataFrame, levels: Tensor) -> Matrix:
            return Matrix.of(_places(users, table["user"]), _places(items, table["item"]), levels, len(users))

        system = System.untrained(by_user(train, scale.nearest(ratings)), len(items), scale, **model)
        seen = by_user(whole, torch.zeros(len(whole), dtype=torch.int64))
        return cls(users, items, system, seen, config=config)

    def to(self, device: torch.device) -> "Recommender":
        self.system, self.seen = self.system.to(device), self.seen.to(device)
        return self

    def __repr__(self) -> str:
        return f"<Recommender of {len(self.items):,} items to {len(self.users):,} users>"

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
    encode = explain = describe_units = associations = to_sequential = _refuse

    def coded(self, table: pd.DataFrame) -> Coded:
        ratings = table["rating"].to_numpy() if "rating" in table else np.full(len(table), np.nan)
        users = _places(self.users, table["user"], self.system.device)
        return Coded(users, _places(self.items, table["item"], users.device), ratings)

    def predict(self, pairs: Any) -> np.ndarray:
        """The expected rating for each row of a table of users and items."""
        return self.predictions(pairs).iloc[:, -1].to_numpy()

    @plain_modes()
    def predictions(self, pairs: Any) -> pd.DataFrame:
        """As `predict`, with each row's ids beside it."""
        if self.system.rbm is None:
            raise DBNError("This run was trained without ratings, so it predicts none. Use recommend.")
        table = read_columns(pairs, self.data_settings, PAIR)
        coded = self.coded(table)
        if len(unknown := table[~coded.is_known.cpu().numpy()]):
            warn(
                f"Pairs with an unknown user or item ({len(unknown):,} of {len(table):,}), such as "
                f"{listed(unknown.iloc[0])}, get the mean rating plus the bias of the known side."
            )
        names = rating_columns(self.data_settings).names
        return table.assign(rating=self.system.predict(coded)).set_axis(names, axis=1)

    @plain_modes()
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
        data, scale, device = self.data_settings, self.system.scale, self.system.device
        columns = rating_columns(data)
        if isinstance(ratings, Mapping | pd.Series):
            ratings = pd.DataFrame([*ratings.items()], columns=[columns.item, columns.rating], dtype=object)
        elif isinstance(ratings, Iterable) and not isinstance(ratings, str | pd.DataFrame):
            if columns.rating is not None:
                raise DBNError("This run needs a rating for each item. Give a dict from items to ratings.")
            ratings = pd.DataFrame({columns.item: list(ratings)}, dtype=object)
        stated = columns.model_copy(update={"scale": columns.scale or (scale.levels[0], scale.levels[-1])})
        table = read_ratings(ratings, data.model_copy(update={"ratings": stated}), ["item"])
        items = _places(self.items, table["item"], device)
        unknown = table["item"][(items < 0).cpu().numpy()]
        if len(unknown) == len(table):
            known = listed(self.items[:3])
            raise DBNError(f"This run knows none of the items {listed(unknown)}; its ids look like {known}.")
        if len(unknown):
            warn(f"Unknown items are left out: {listed(unknown)}.")
        levels = scale.nearest(table["rating"].to_numpy()).to(device)
        return Matrix.of(torch.zeros_like(items), items, levels, 1).where(items >= 0)

    @plain_modes()
    def evaluate(self, data: Any = None, **changes: Any) -> dict[str, Any]:
        """RMSE, recall@k and nDCG@k on a table of ratings, or on the run's held-out ones.

        The keywords are settings of the `evaluate` stage.
        """
        settings, label = validated(RatingsEvaluate, self.stage_settings("evaluate", **changes)), {}
        if data is None:
            splits, _ = rating_splits(self.data_settings, self.config["seed"])
            split, dataset = self.own_split(splits, settings.split)
            label, table = {"split": split}, dataset.inputs
        else:
            table = read_ratings(data, self.data_settings)
        return label | evaluate_ratings(self.system, self._untrained_on(self.coded(table)), settings)

    def _untrained_on(self, coded: Coded) -> Coded:
        history, width = self.system.history, len(self.items)
        pairs = coded.users * width + coded.items
        trained = coded.is_known & torch.isin(pairs, history.rows * width + history.columns)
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
        if system.links:
            ratings["links"] = asdict(system.links)
        write_tensors(path, "model", tensors, self.facts | {"ratings": ratings})

    @classmethod
    def restored(cls, tensors: dict[str, Tensor], facts: dict[str, Any]) -> "Recommender":
        users, items = (pd.Index(facts["ratings"][name], dtype=object) for name in ("users", "items"))
        history = Matrix(**{name: part.long() for name, part in under("history.", tensors).items()})
        columns, scale = tensors["seen.columns"].long(), Scale(**facts["ratings"]["scale"])
        system = System.untrained(history, len(items), scale, **facts["config"]["model"])
        system.choices.load_state_dict(under("choices.", tensors))
        if system.rbm is not None:
            system.rbm.load_state_dict(under("rbm.", tensors))
        if "links" in facts["ratings"]:
            system.links = Links(**facts["ratings"]["links"])
        seen = Matrix(tensors["seen.starts"], columns, torch.zeros_like(columns))
        return cls(users, items, system, seen, **cls.from_facts(facts))
