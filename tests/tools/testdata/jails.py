"""Runs two of fail2ban's filters on one file, as its server does for two jails.

Usage: jails.py polling|pyinotify LOG OUTPUT

Jail N appends the address of each failure that it counts to OUTPUT.N. Nothing is banned.
"""

import sys

from fail2ban.server.filterpoll import FilterPoll
from fail2ban.server.filterpyinotify import FilterPyinotify
from fail2ban.server.jail import Jail

backend, log, output = sys.argv[1:]


def start_filter(number):
    jail = Jail(f"jail{number}", backend=None)
    log_filter = {"polling": FilterPoll, "pyinotify": FilterPyinotify}[backend](jail)
    log_filter.addFailRegex("failure from <ADDR>$")
    log_filter.ignoreSelf = False
    log_filter.addLogPath(log)
    counted = open(f"{output}.{number}", "a", buffering=1)
    add_failure = log_filter.failManager.addFailure

    def count(ticket, *args, **kwargs):
        print(ticket.getID(), file=counted)
        return add_failure(ticket, *args, **kwargs)

    log_filter.failManager.addFailure = count
    log_filter.start()
    return log_filter


for running in [start_filter(0), start_filter(1)]:
    running.join()
