"""nginx on a free loopback port, as a reverse proxy."""

from executor_pool.local.servers import free_port, is_listening

from .processes import wait_for


def start_nginx(pool, folder, locations):
    """Returns its port. It is one process, which the pool stops."""
    port = free_port()
    paths = "".join(
        f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
        f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port};\n{locations}\n}} }}"
    )
    pool.start("nginx", "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr")
    wait_for(lambda: is_listening(port))
    return port
