"""Many Kalman filters at once. One factorisation a step gives the gain and the likelihood."""

import numpy as np

import cuinv

rng = np.random.default_rng(0)
tracks, steps = 2000, 30

# The state is a position and a velocity in the plane. Each track's sensor has its own noise.
motion = np.eye(4) + np.eye(4, k=2)
sensing = np.eye(2, 4)
drift, blur = 0.1, rng.uniform(0.5, 2, (tracks, 1, 1))

state = rng.standard_normal((tracks, 4, 1))
mean, covariance = np.zeros_like(state), np.tile(np.eye(4), (tracks, 1, 1))
log_likelihood = np.zeros(tracks)
for _ in range(steps):
    state = motion @ state + drift * rng.standard_normal(state.shape)
    reading = sensing @ state + blur * rng.standard_normal((tracks, 2, 1))

    mean, covariance = motion @ mean, motion @ covariance @ motion.T + drift**2 * np.eye(4)
    surprise, cross = reading - sensing @ mean, sensing @ covariance
    expected_spread = cross @ sensing.T + blur**2 * np.eye(2)
    solved, _, logdet = cuinv.solve_slogdet(expected_spread, np.concatenate([surprise, cross], -1))
    mean, covariance = mean + cross.mT @ solved[..., :1], covariance - cross.mT @ solved[..., 1:]
    log_likelihood -= ((surprise.mT @ solved[..., :1])[:, 0, 0] + logdet) / 2 + np.log(2 * np.pi)

# If a filter is right, its squared error in units of its own covariance averages the dimension.
error = state - mean
score = np.mean(error.mT @ cuinv.spd_inv(covariance) @ error)
print(f"normalised error {score:.2f}, log-likelihood {log_likelihood.mean() / steps:.2f} a step")
assert abs(score - 4) < 0.25
assert np.corrcoef(log_likelihood, np.log(blur.ravel()))[0, 1] < -0.9
