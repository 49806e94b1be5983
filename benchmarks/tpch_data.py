"""TPC-H as a DuckDB file with its policy, for tests and benchmarks."""

import shutil
import subprocess
import sysconfig
from pathlib import Path

import duckdb

SHARED = Path(__file__).resolve().parents[2] / "shared"


def write_tpch(folder, shared=SHARED, scale=1):
    """Gives the policy's path. The data is generated once; the ledger starts empty."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "tpch.duckdb").exists():
        generator = Path(sysconfig.get_path("scripts")) / "tpchgen-cli"
        parts = folder / "parquet"
        subprocess.run(
            [generator, "parquet", "-s", str(scale), "--output-dir", parts], check=True, capture_output=True
        )
        with duckdb.connect(folder / "loading.duckdb") as database:
            for path in parts.glob("*.parquet"):
                database.read_parquet(str(path)).create(path.stem)
        (folder / "loading.duckdb").rename(folder / "tpch.duckdb")
    shutil.rmtree(folder / "tpch.privsql", ignore_errors=True)
    return Path(shutil.copyfile(shared / "cases" / "tpch.yaml", folder / "tpch.yaml"))
