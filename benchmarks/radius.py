"""What AGSBF's radius buys, and where the network stops paying: python benchmarks/radius.py (needs MuJoCo)"""

import mujoco
import numpy as np

from viatorch import AGSBF
from viatorch.experiment.tables import table

LEARNED, TESTED = 10_000, 1000


def fit(x: np.ndarray, y: np.ndarray, radius: float) -> tuple[int, float]:
    """The units after one pass, and the share of the variance that is left on fresh rows."""
    net = AGSBF(x.shape[1], y.shape[1], radius=radius).double()
    net.update(x[:LEARNED], y[:LEARNED])
    return net.num_units, left(net(x[LEARNED:]).numpy(force=True), y)


def left(predicted: np.ndarray, y: np.ndarray) -> float:
    return float(np.square(predicted - y[LEARNED:]).mean() / y.var(0).mean())


def torques(x: np.ndarray) -> np.ndarray:
    """The inverse dynamics of an arm, for rows of scaled angles, rates and accelerations."""
    joints = x.shape[1] // 3
    link = (
        '<body pos="0 0 .25"><joint axis="{}"/><geom type="capsule" fromto="0 0 0 .05 0 .25" size=".04" contype="0"/>'
    )
    arm = "".join(link.format("0 0 1" if i % 2 else "0 1 0") for i in range(joints)) + "</body>" * joints
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{arm}</worldbody></mujoco>")
    data, out = mujoco.MjData(model), np.empty((len(x), joints))
    for row, torque in zip(x, out, strict=True):
        data.qpos[:], data.qvel[:], data.qacc[:] = row.reshape(3, -1) * [[2], [2], [5]]
        mujoco.mj_inverse(model, data)
        torque[:] = data.qfrc_inverse
    return out


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, (LEARNED + TESTED, 1))
    rows = [["a sine of wavelength 1", 1 / k, *fit(x, np.sin(2 * np.pi * x), 1 / k), None] for k in (2, 4, 8, 16)]
    for joints, radii in (1, [0.15, 0.3]), (2, [0.3, 0.5]), (7, [1.0, 1.5, 2.0, 2.5]):
        y, line = torques(x := rng.uniform(-1, 1, (LEARNED + TESTED, 3 * joints))), np.c_[x, np.ones(len(x))]
        linear = left(line[LEARNED:] @ np.linalg.lstsq(line[:LEARNED], y[:LEARNED])[0], y)
        rows += [[f"inverse dynamics, {3 * joints} inputs", r, *fit(x, y, r), linear] for r in radii]
    print(table(["Data", "Radius", "Units", "Variance left", "By linear regression"], rows))
