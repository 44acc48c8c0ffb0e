"""The `dv-doctor` command."""

import sys

import click

from dualview.cli.common import Command, device_option
from dualview.diagnostics.self_test import run_self_test
from dualview.diagnostics.system import collect_findings


@click.command(cls=Command)
@click.option("--self-test", is_flag=True, help="Build small engines and compare with the CPU.")
@device_option
def main(self_test: bool, device: str | None) -> None:
    """Report this machine's hardware and libraries, with a fix for each problem."""
    failed = False
    for finding in collect_findings():
        print(f"{finding.topic:<14}{finding.value}", flush=True)
        if finding.fix:
            print(f"{'':<14}PROBLEM; to fix it: {finding.fix}")
            failed = True
    if self_test:
        print()
        for step, failure in run_self_test(device):
            print(f"FAIL  {step}: {failure}" if failure else f"pass  {step}", flush=True)
            failed |= bool(failure)
    sys.exit(int(failed))
