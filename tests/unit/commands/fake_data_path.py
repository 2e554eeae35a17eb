"""What pods would find on the hosts in memory."""

from lbforge.plan.findings import DNS, DNS_SERVER, POD, SERVICE, Finding, judged, skipped


class DataPath:
    """A kubelet or a kube-proxy with the flag --breaks=CHECK fails that check on its host."""

    def __init__(self):
        self.faults = {}
        """By check and host."""
        self.full = set()
        self.cut = set()
        """Pairs of hosts whose pods do not reach each other."""
        self.refusal = None
        """The error with which the API turns the pods away."""
        self.trials = []
        """The hosts and the anchors of each."""

    def trial(self, machines, hosts, anchors):
        self.trials.append((list(hosts), list(anchors)))
        if self.refusal:
            raise self.refusal

        def finding(name, host):
            found = (machines[host].by_name.get(process) for process in ("kubelet", "kube-proxy"))
            is_broken = any(f"--breaks={name}" in c["Config"]["Cmd"] for c in found if c)
            fault = f"{name} fails" if is_broken else self.faults.get((name, host))
            if name == POD and host in self.full:
                return skipped(POD, host, "no room")
            if name == SERVICE and (peers := started.intersection(anchors) - {host}):
                is_cut = all(frozenset({host, peer}) in self.cut for peer in peers)
                fault = "no answer" if is_cut else fault
            return judged(name, host, fault, "works")

        pods = {host: finding(POD, host) for host in (*hosts, *anchors)}
        findings = list(pods.values())
        started = {host for host, pod in pods.items() if pod.passed and not pod.skipped}
        findings += [finding(n, h) for h in hosts if h in started for n in (SERVICE, DNS)]
        if fault := self.faults.get((DNS_SERVER, None)):
            findings.append(Finding(DNS_SERVER, None, False, fault))
        return findings
