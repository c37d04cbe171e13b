import runpy

from ..support.processes import ROOT


def test_the_example_refunds_each_late_order_once(capsys):
    runpy.run_path(str(ROOT / "examples/late_orders.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "The run is awaiting_approval. Refunded so far: 40 80",
        "The worker was killed.",
        "A person approves refund {'order_id': 120, 'amount': 900}",
        "Another worker went on. Refunded in all: 40 80 120 160 200",
        'The model was told {"tool":"run_code","status":"succeeded",'
        '"output":{"value":{"refunded":5,"total":980},"printed":""}}',
    ]
