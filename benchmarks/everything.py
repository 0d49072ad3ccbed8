"""Time every public interface beside its peer: python benchmarks/everything.py [FOLDER OF THE ORACLES]"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    names = "start", "runs", "control", "agsbf", "minimum_jerk", "fastest", "fitting", "wrapper"
    scripts = [[f"{name}.py"] for name in names]
    for script, *arguments in scripts + [["oracles.py", folder] for folder in sys.argv[1:2]]:
        print(f"## {script}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
