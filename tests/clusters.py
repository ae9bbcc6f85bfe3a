"""A Ray cluster that stays on loopback."""

import os
import socket
import tempfile
import warnings
from contextlib import contextmanager

import pytest

from tests.service.support import impostor

_FAST_HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}


@contextmanager
def local_cluster():
    """Even with usage reports off, Ray looks outside in three ways. Each is stopped here."""
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home,
        impostor(lambda handler: handler.send_error(404)) as (sink, _),
    ):
        # Without this file, it asks the clouds' metadata addresses where it is.
        with open(os.path.join(home, "ray_bootstrap_config.yaml"), "w") as file:
            file.write("{}")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # It reports that reports are off.
            "RAY_USAGE_STATS_REPORT_URL": sink,
            # It finds its own address by the route to a public one, unless told to keep to loopback.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # On a busy machine, Serve would give up on a proxy that is still starting.
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
            "RECORDIO_DECODER": "pillow",
            "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
        }
        for name, value in variables.items():
            patch.setenv(name, value)
        import ray
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before it could be kept to loopback"
        cluster = Cluster()
        try:
            head = {"include_dashboard": False, "_system_config": _FAST_HEALTH_CHECKS}
            cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", **head)
            ray.init(cluster.address, log_to_driver=False)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@contextmanager
def serve_proxy():
    """Start Ray Serve on the cluster's head, and give its URL."""
    with warnings.catch_warnings(action="ignore"):  # Of what Ray itself uses that is deprecated.
        from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        serve.shutdown()
