"""`neuralcf demo`."""

from itertools import zip_longest

from neuralcf.cli.console import show, show_table

_CUSTOMER = "ann"


def demo() -> None:
    """See it work, on a small generated shop. Nothing is downloaded or written."""
    import neuralcf as ncf
    from neuralcf.data.shop import generate_shop

    orders = generate_shop()
    events = ncf.read(orders)
    show(
        f"This shop is generated, not real: {len(events):,} orders by {events.n_users:,} customers "
        f"of {events.n_items:,} products.\nEach customer's newest order is hidden, to test on."
    )
    train, test = ncf.leave_one_out(events)
    model = ncf.Fusion().fit(train)

    show("\nHow often the hidden order is in the top 10 of the whole catalogue (HR), and how high:")
    results = {
        type(m).__name__: ncf.evaluate(m, test) for m in (model, ncf.Popularity().fit(train))
    }
    rows = [(name, result["hr@10"], result["ndcg@10"]) for name, result in results.items()]
    show_table(["", "HR@10", "NDCG@10"], rows)

    *history, hidden = orders[orders["customer"] == _CUSTOMER].sort_values("date")["product"]
    best = model.recommend(_CUSTOMER)["item_id"]
    marked = [f"{item}  <- the hidden order" if item == hidden else item for item in best]
    show()
    show_table(
        [f"What {_CUSTOMER} bought, oldest first", f"What {type(model).__name__} recommends"],
        zip_longest(history, marked, fillvalue=""),
    )
    show("\nNext, on your own file: neuralcf train orders.csv -o shop.ncf")
