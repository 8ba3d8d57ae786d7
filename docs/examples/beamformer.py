"""An MVDR beamformer in complex64, for a recording whose upper frequencies are silent."""

import numpy as np

import cuinv

rng = np.random.default_rng(0)
bins, microphones, frames = 257, 8, 400


def noise(*shape):
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def steering(degrees):
    """The phases, in each bin, of a wave that reaches a line of microphones from this angle."""
    delays = np.arange(microphones) * np.sin(np.radians(degrees))
    return np.exp(-1j * np.linspace(0.5, np.pi, bins)[:, None] * delays).astype(np.complex64)


target = steering(10)[..., None]
unwanted = steering(-40)[..., None] * noise(bins, 1, frames)
unwanted += 0.1 * noise(bins, microphones, frames)
unwanted[200:] = 0  # a codec cut these off
unwanted[199] = unwanted[199, 0]  # and made this one mono: singular, but perhaps with no zero pivot

# With the identity for an inverse, those bins fall back to delay-and-sum.
covariances = unwanted @ unwanted.conj().mT / frames
inverse, ok, _ = cuinv.safe_inv(covariances, fill="identity", equilibrate=True)
weights = inverse @ target
weights /= target.conj().mT @ weights

remaining = np.mean(abs(weights.conj().mT @ unwanted)[ok] ** 2) / np.mean(abs(unwanted[ok]) ** 2)
print(f"{np.sum(~ok)} bins fell back; the rest cut the noise by {-10 * np.log10(remaining):.0f} dB")
assert np.flatnonzero(~ok).tolist() == list(range(199, bins))
assert np.allclose(weights.conj().mT @ target, 1, atol=1e-4)  # the target passes in every bin
assert remaining < 0.01
