"""A plain load balancer: HAProxy, giving each request to the next replica that is ready."""

from .process import Process, free_port, listening, program


class Balancer(Process):
    """`addresses` are each `host:port`."""

    def __init__(self, *addresses):
        port = free_port()
        super().__init__([program("haproxy"), "-db", "-f", "haproxy.cfg"], ready=lambda: listening(port))
        self.url = f"http://127.0.0.1:{port}"
        lines = [
            "global",
            "maxconn 200",
            "listen stage",
            f"bind 127.0.0.1:{port}",
            "mode http",
            "balance roundrobin",
            "option httpchk GET /readyz",
            *(f"timeout {name} 60s" for name in ("connect", "client", "server", "check")),
            *(f"server replica-{number} {address} check inter 1s" for number, address in enumerate(addresses)),
        ]
        (self.folder / "haproxy.cfg").write_text("\n".join(lines) + "\n")
