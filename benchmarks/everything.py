"""Time every public interface beside its peer: python benchmarks/everything.py [FOLDER OF THE ORACLES]"""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    scripts = [["runs.py"], ["agsbf.py"], ["minimum_jerk.py"], ["fastest.py"], ["fitting.py"], ["wrapper.py"]]
    for script, *arguments in scripts + [["oracles.py", folder] for folder in sys.argv[1:2]]:
        print(f"## {script}\n", flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name(script), *arguments], check=True)
