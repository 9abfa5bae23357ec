import numpy as np
import pytest
import scipy.fft

from appliance.imaging.fourier import Fourier, fast_size


@pytest.mark.parametrize("size", [1, 2, 64, 2 * 3 * 5 * 7 * 11, 648])
@pytest.mark.parametrize("columns", [1, 33])
def test_agrees_with_numpy(size, columns):
    values = np.random.default_rng(0).normal(size=(size, 2 * columns))
    for sign, truth in ((-1, np.fft.fft), (1, lambda x, axis: size * np.fft.ifft(x, axis=axis))):
        fourier = Fourier(size, sign)
        blocks = fourier.blocks(columns)
        blocks[0, :, : 2 * columns] = values
        result = fourier(blocks).view(np.complex64)[:, :columns]
        assert np.abs(result - truth(values.view(complex), axis=0)).max() < 1e-5 * size**0.5


def test_fast_sizes_are_scipys():
    sizes = [*range(1, 700), 99_991, 1 << 20]
    assert list(map(fast_size, sizes)) == list(map(scipy.fft.next_fast_len, sizes))
