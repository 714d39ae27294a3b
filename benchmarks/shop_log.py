"""Generates a shop's purchase log: baskets with a common time, topics and repeat purchases."""

import numpy as np
import pyarrow as pa

_ITEMS_PER_CATEGORY = 40
_CATEGORIES_PER_USER = 4
_NOISE_FRACTION = 0.1


def generate_shop_log(
    user_count: int,
    item_count: int,
    seed: int = 0,
    *,
    mean_basket_count: float = 12,
    mean_basket_size: float = 4,
    repeat_fraction: float = 0.3,
) -> pa.Table:
    """Return events in random order, with the columns user, item and timestamp.

    A basket comes from one of its user's categories. Popularity follows Zipf's law, among the
    categories and within each. Some events are random items, or repeat an earlier purchase.
    """
    generator = np.random.default_rng(seed)

    def draw_zipf(value_count: int, size: int | tuple[int, int], exponent: float) -> np.ndarray:
        weights = np.arange(1, value_count + 1) ** -exponent
        return generator.choice(value_count, size, p=weights / weights.sum())

    category_count = item_count // _ITEMS_PER_CATEGORY
    user_categories = draw_zipf(category_count, (user_count, _CATEGORIES_PER_USER), 0.8)
    basket_counts = generator.geometric(1 / mean_basket_count, user_count)
    basket_users = np.repeat(np.arange(user_count), basket_counts)
    basket_count = len(basket_users)
    basket_categories = user_categories[
        basket_users, draw_zipf(_CATEGORIES_PER_USER, basket_count, 1.0)
    ]
    basket_times = 1_600_000_000 + generator.integers(0, 365 * 86_400, basket_count)
    basket_times = basket_times[np.lexsort((basket_times, basket_users))]

    basket_sizes = generator.geometric(1 / mean_basket_size, basket_count)
    baskets = np.repeat(np.arange(basket_count), basket_sizes)
    users, event_count = basket_users[baskets], len(baskets)
    is_noise = generator.random(event_count) < _NOISE_FRACTION
    noise_categories = draw_zipf(category_count, event_count, 0.8)
    categories = np.where(is_noise, noise_categories, basket_categories[baskets])
    items = categories * _ITEMS_PER_CATEGORY + draw_zipf(_ITEMS_PER_CATEGORY, event_count, 1.0)
    first_rows = np.searchsorted(users, users)
    earlier_rows = generator.integers(first_rows, np.arange(event_count) + 1)
    items = np.where(generator.random(event_count) < repeat_fraction, items[earlier_rows], items)
    log = pa.table({"user": users, "item": items, "timestamp": basket_times[baskets]})
    return log.take(generator.permutation(event_count))
