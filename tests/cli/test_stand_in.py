"""fakeredis, which `dev` and `demo` run where there is no redis-server."""

import redis

from executor_pool.local.servers import free_port, local_redis
from tests.support.pool import Pool


def test_its_calls_and_keys_outlast_a_restart(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda _: None)
    port = free_port()
    with Pool(f"redis://127.0.0.1:{port}/0", tmp_path, allow_data_loss="") as pool:
        with local_redis(port, tmp_path) as which, pool.sync_client() as client:
            assert "fakeredis" in which
            worker = pool.worker("tests.promises.tools")
            paid = client.call("pay", {"order_id": "A1"}, timeout=60)
            assert worker.stop() == 0
            waiting = client.submit("pay", {"order_id": "A2"})
        with local_redis(port, tmp_path), pool.sync_client() as client:
            assert redis.Redis(port=port, protocol=2).pttl(f"{pool.namespace}:action:{paid.id}") > 0
            pool.worker("tests.promises.tools")
            assert client.call("pay", {"order_id": "A1"}, timeout=60).id == paid.id
            assert client.handle(waiting.id).result(60).ok
        assert [line["order_id"] for line in pool.effects("paid")] == ["A1", "A2"]
