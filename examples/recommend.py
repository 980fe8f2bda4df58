"""A recommender on synthetic ratings, in which each user favours one genre of film.

python examples/recommend.py [--quick] [--out FOLDER]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import dbn

GENRES = ["comedy", "horror", "musical", "western"]
FILMS_IN_A_GENRE = 40


def synthetic_ratings(users):
    random = np.random.default_rng(0)
    films = np.array([f"{genre}-{number:02}" for genre in GENRES for number in range(FILMS_IN_A_GENRE)])
    is_favoured = random.integers(len(GENRES), size=(users, 1)) == np.arange(len(films)) // FILMS_IN_A_GENRE
    user, film = np.nonzero(random.random(is_favoured.shape) < np.where(is_favoured, 0.35, 0.1))
    stars = np.where(is_favoured[user, film], 4.3, 2.2) + random.normal(0, 0.6, len(user))
    return pd.DataFrame({"user": user, "film": films[film], "stars": stars.round().clip(1, 5)})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="use fewer users")
    parser.add_argument("--out", type=Path, default=Path("runs/recommend"), metavar="FOLDER")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / "ratings.csv"
    synthetic_ratings(200 if options.quick else 2000).to_csv(path, index=False)

    columns = {"user": "user", "item": "film", "rating": "stars", "scale": [1, 5]}
    config = {"data": {"train": path, "ratings": columns, "test_fraction": 0.1}}
    model = dbn.train(config, out=options.out / "run", overwrite=True)

    results = model.results["evaluate"]
    print(f"Test RMSE: {results['rmse']:.3f}")
    print(f"Test RMSE of user and item biases: {results['bias_rmse']:.3f}")
    print(f"Test nDCG: {results['ndcg@10']:.3f}")
    print(f"Test nDCG of the most popular films: {results['popularity_ndcg@10']:.3f}")
    print("For user 0:", *model.recommend(0, n=5)["item"])
    newcomer = {"horror-03": 5, "horror-17": 4, "musical-08": 1}
    print(f"For a new user who rated {newcomer}:", *model.recommend(ratings=newcomer, n=5)["item"])
    pairs = pd.DataFrame({"user": 0, "film": [f"{genre}-00" for genre in GENRES]})
    print(pairs.assign(predicted=model.predict(pairs).round(2)).to_string(index=False))


if __name__ == "__main__":
    main()
