"""Print the results as a Markdown table."""

import importlib
import pkgutil
import sys

import benchmarks


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main() -> None:
    everything = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name[0] != "_"]
    print("| Path | Ours | Beside | Theirs | Ours ÷ theirs |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or everything:
        for row in importlib.import_module(f"benchmarks.{name}").measure():
            theirs = f"{figure(row.theirs)} {row.unit} | {figure(row.ours / row.theirs)}" if row.theirs else " | "
            print(f"| {row.path} | {figure(row.ours)} {row.unit} | {row.peer} | {theirs} |", flush=True)


if __name__ == "__main__":
    main()
