"""Small uses of every supported layer, written against the real Keras 3 (`keras`) or Keras 2 (`tf_keras`)."""

import numpy as np

IMAGE, SEQUENCE, VECTOR = (7, 6, 4), (5, 4), (6,)
FIRST = {"data_format": "channels_first"}


def chain(*layers):
    def apply(x):
        for layer in layers:
            x = layer(x)
        return x

    return apply


def image_cases(keras):
    nn = keras.layers
    yield nn.Conv2D(6, (3, 2), strides=2, padding="same", groups=2, activation="relu")
    yield nn.Conv2D(3, 2, dilation_rate=2, use_bias=False, kernel_regularizer="l2")
    yield nn.DepthwiseConv2D(3, strides=2, padding="same", depth_multiplier=2)
    yield nn.SeparableConv2D(5, 3, depth_multiplier=2, activation=nn.LeakyReLU(0.1))
    for size, stride, padding in [(3, 2, "same"), (4, 2, "same"), (2, 3, "same"), (2, 3, "valid"), (3, 2, "valid")]:
        yield nn.Conv2DTranspose(3, size, strides=stride, padding=padding)
    for size, padding in [(3, "same"), (4, "same"), (3, "valid")]:
        yield nn.Conv2DTranspose(3, size, strides=2, padding=padding, output_padding=1)
    yield from [nn.MaxPooling2D(3, 2, "same"), nn.AveragePooling2D((3, 2), padding="same")]
    yield from [nn.GlobalMaxPooling2D(keepdims=True), nn.GlobalAveragePooling2D(), nn.GlobalAveragePooling2D(**FIRST)]
    yield from [nn.UpSampling2D((2, 3)), nn.UpSampling2D(interpolation="bilinear"), nn.UpSampling2D(**FIRST)]
    yield from [nn.Resizing(5, 9), nn.Resizing(4, 11, "nearest"), nn.CenterCrop(4, 3)]
    yield from [nn.ZeroPadding2D(((1, 2), (0, 3))), nn.ZeroPadding2D(1, **FIRST), nn.Cropping2D(((1, 0), (2, 1)))]
    yield from [nn.Flatten(), nn.Flatten(**FIRST), nn.Reshape((-1, 8)), nn.Permute((3, 1, 2))]
    yield from [nn.BatchNormalization(), nn.BatchNormalization(1, scale=False), nn.BatchNormalization(center=False)]
    yield from [nn.LayerNormalization([1, 3]), nn.GroupNormalization(2), nn.GroupNormalization(-1), nn.PReLU()]
    yield from [nn.PReLU(shared_axes=[1, 2]), nn.Rescaling(1 / 255, -1), nn.Rescaling([1.0, 2.0, 3.0, 4.0])]
    yield from [nn.Normalization(), nn.Normalization(None), nn.Normalization(mean=2.0, variance=3.0, invert=True)]
    yield nn.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])
    yield chain(nn.RandomFlip(), nn.RandomRotation(0.1), nn.RandomZoom(0.1), nn.RandomTranslation(0.1, 0.1))
    yield chain(nn.RandomContrast(0.1), nn.RandomBrightness(0.1), nn.SpatialDropout2D(0.5))
    yield from [nn.Resizing(4, 8, crop_to_aspect_ratio=True), nn.CenterCrop(9, 5), nn.RandomCrop(7, 6)]
    volume = nn.Reshape((7, 3, 4, 2)), nn.ZeroPadding3D(1), nn.Conv3D(3, 2, (2, 1, 1), "same"), nn.MaxPooling3D()
    yield chain(*volume, nn.UpSampling3D(), nn.AveragePooling3D(3, 2, "same"), nn.Cropping3D(((1, 0), 0, 0)))
    yield from [nn.Softmax(1), nn.Softmax([1, 2]), nn.TimeDistributed(nn.Conv1D(2, 3))]
    yield nn.TimeDistributed(keras.Sequential([keras.Input(IMAGE[1:]), nn.BatchNormalization(), nn.GRU(3)]))
    yield lambda x: nn.MultiHeadAttention(2, 3)(x, x)


def sequence_cases(keras):
    nn = keras.layers
    yield from [nn.Conv1D(3, 2, padding="causal", dilation_rate=2), nn.Conv1D(3, 3, strides=2, padding="same")]
    yield from [nn.DepthwiseConv1D(2), nn.SeparableConv1D(3, 2, padding="same"), nn.Conv1DTranspose(3, 3, 2, "same")]
    yield from [nn.MaxPooling1D(), nn.AveragePooling1D(3, 1, "same"), nn.GlobalMaxPooling1D(**FIRST)]
    yield from [nn.GlobalAveragePooling1D(), nn.UpSampling1D(3), nn.ZeroPadding1D((1, 2)), nn.Cropping1D((2, 1))]
    yield from [nn.LayerNormalization(), nn.UnitNormalization(), nn.SpatialDropout1D(0.5)]
    yield from [nn.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="d"), nn.EinsumDense("...c,cd->...d", 3)]
    yield from [nn.SimpleRNN(3), nn.SimpleRNN(3, "relu", use_bias=False, return_sequences=True, unroll=True)]
    yield from [nn.LSTM(3, return_state=True), nn.LSTM(3, return_sequences=True, go_backwards=True)]
    yield from [nn.GRU(3), nn.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid", return_sequences=True)]
    yield from [nn.RNN(nn.GRUCell(3)), nn.RNN([nn.LSTMCell(3), nn.SimpleRNNCell(4), nn.LSTMCell(2)], return_state=True)]
    yield from [nn.Bidirectional(nn.GRU(3, return_sequences=True), mode) for mode in ("sum", "ave", "mul", None)]
    yield nn.Bidirectional(
        nn.LSTM(3, return_state=True), backward_layer=nn.GRU(3, return_state=True, go_backwards=True)
    )
    yield lambda x: nn.LSTM(3)(x, initial_state=nn.LSTM(3, return_state=True)(x)[1:])
    yield lambda x: nn.Bidirectional(nn.GRU(4))(x, initial_state=[x[:, 0], x[:, 1]])
    yield lambda x: nn.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True, return_attention_scores=True)
    yield lambda x: nn.MultiHeadAttention(2, 3, 5, use_bias=False, output_shape=(2, 3))(x, x[:, 1:], key=x[:, :-1])
    yield lambda x: nn.Attention(use_scale=True)([x, x * 2.0, x + 1.0], use_causal_mask=True)
    yield lambda x: nn.Attention(score_mode="concat")([x, x[:, 1:]], return_attention_scores=True)
    yield lambda x: nn.AdditiveAttention()([x, x[:, 1:]])
    yield lambda x: [nn.Dot(2, normalize=True)([x, x + 1.0]), nn.Dot(1)([x, x[:, :, 0]]), nn.Add()([x, x[:, 0]])]
    yield lambda x: (2.0 - x[..., ::-2, None] / 3.0) * np.array([1, 2], np.float32) + x[:, :, -1:, None] ** 2.0
    yield lambda x: [abs(-x), x // 0.5, x % 0.5, x > 0.0, x >= 0.0, x < 0.0, x <= 0.0]


def masked_cases(keras):
    """For a sequence with some steps of zeros."""
    nn = keras.layers

    def masked(*layers):
        return chain(nn.Masking(), *layers)

    yield from [masked(nn.LSTM(3, return_sequences=True, return_state=True)), masked(nn.GRU(2, go_backwards=True))]
    yield from [masked(nn.GRU(2, zero_output_for_mask=True)), masked(nn.RNN([nn.LSTMCell(2), nn.GRUCell(3)]))]
    yield masked(nn.Bidirectional(nn.GRU(2, return_sequences=True)), nn.Dropout(0.5), nn.SimpleRNN(2))
    yield masked(nn.Dense(3), nn.BatchNormalization(), nn.ReLU(), nn.GlobalAveragePooling1D())
    yield from [masked(nn.Conv1D(2, 1), nn.GRU(2)), masked(nn.TimeDistributed(nn.Dense(2)), nn.GRU(2))]
    yield masked(keras.Sequential([keras.Input(SEQUENCE), nn.Dense(2), nn.GRU(2)]))
    yield chain(lambda x: abs(x[..., 0]) * 2.0, nn.ReLU(8.0), nn.Embedding(9, 3, mask_zero=True), nn.LSTM(2))


def byte_cases(keras):
    """For an image of uint8."""
    nn = keras.layers

    def doubled(x):
        return nn.Add()([x, x])

    inner = keras.Input(IMAGE)
    yield from [keras.Model(inner, doubled(inner)), chain(nn.RandomFlip(), doubled), chain(nn.UpSampling2D(), doubled)]
    yield from [chain(nn.Resizing(14, 12), doubled), nn.Rescaling(1 / 255)]


def vector_cases(keras):
    nn = keras.layers
    names = "relu sigmoid tanh selu elu softplus softsign swish mish gelu exponential hard_sigmoid softmax log_softmax"
    yield from [nn.Dense(3, name) for name in [*names.split(), "leaky_relu", "relu6"]]
    yield from [nn.ReLU(0.5), nn.ReLU(0.5, 0.1), nn.ReLU(1.0, 0.1, 0.3), nn.ELU(0.5), nn.Activation("relu")]
    yield chain(nn.Dropout(0.5), nn.GaussianNoise(1), nn.GaussianDropout(0.5), nn.AlphaDropout(0.5), nn.Identity())
    yield from [nn.ActivityRegularization(0.1), nn.RepeatVector(3), chain(nn.ReLU(8.0), nn.Embedding(9, 3))]
    merges = nn.Add, nn.Subtract, nn.Multiply, nn.Average, nn.Maximum, nn.Minimum, nn.Concatenate, lambda: nn.Dot(1)
    yield lambda x: [merge()([x, nn.Dense(6)(x)]) for merge in merges]

    def block(*layers):
        x = keras.Input(VECTOR)
        return keras.Model(x, chain(*layers)(x))

    shared = nn.Dense(6)
    inner = block(nn.BatchNormalization(), nn.Dense(6, trainable=False), nn.Dense(6))
    frozen = block(nn.BatchNormalization(), nn.Dense(6), nn.BatchNormalization())
    frozen.trainable = False
    yield chain(shared, shared, inner, inner, block(frozen, nn.Dense(6)))
    yield chain(keras.Sequential([nn.Dense(6), nn.BatchNormalization()]), inner)
    last, first, column = keras.Input(VECTOR, name="z"), keras.Input(VECTOR, name="a"), keras.Input((*VECTOR, 1))
    yield lambda x: keras.Model([last, first], last - first)({"z": x, "a": x * x})
    yield from [keras.Model(column, nn.Softmax()(column)), chain(nn.Rescaling(1e-9), nn.UnitNormalization())]
    if keras.__name__ == "keras":  # Keras 2 garbles the wiring of a layer that a model shares with one inside it.
        yield chain(block(nn.Dense(6), shared, nn.Dense(6)), frozen)
        reused = nn.Dense(6)
        yield chain(block(nn.Dense(6, name="alike"), reused), block(nn.Dense(6, name="alike"), reused))


def keras3_cases(keras):
    nn, ops = keras.layers, keras.ops
    names = "hard_tanh hard_silu hard_swish silu sparse_sigmoid log_sigmoid tanh_shrink celu glu"
    yield from [nn.Activation(name) for name in names.split()]
    yield from [nn.RMSNormalization(), nn.Dense(3, ops.gelu), ops.round, ops.reciprocal]
    yield from [nn.AdaptiveAveragePooling2D((1, 3)), nn.Pipeline([nn.RandomInvert(), nn.BatchNormalization()])]
    for mode, expands in [("log", True), ("psd", False), ("stft", False), ("imag", True)]:
        spectrogram = nn.STFTSpectrogram(mode, 16, 8, window=None, expand_dims=expands)
        yield chain(nn.Reshape((-1, 2)), spectrogram)
    yield lambda x: [f(x, axis=2) for f in (ops.norm, ops.cumsum)] + [ops.any(x > 1, 2), ops.all(x > -1, 2)]
    yield lambda x: [ops.log1p(x * x), ops.log10(x * x), ops.hard_tanh(x), ops.log_sigmoid(x)]
    yield lambda x: nn.GroupQueryAttention(3, 4, 2)(x[:, 0], x[:, 1])
    yield lambda x: [ops.logical_and(x > 0, x < 1), ops.logical_or(x > 1, x < 0), ops.logical_not(x > 0)]
    yield lambda x: [ops.zeros_like(x) + x, ops.ones_like(x) + x, ops.moveaxis(x, 1, -1)]
    yield lambda x: ops.slice(x, (0, 1, 2, 0), (2, 3, 2, 4))
    names = "abs absolute sign square exp sin cos erf floor ceil tanh sigmoid silu hard_silu selu softplus softsign"
    names += " relu relu6 hard_sigmoid leaky_relu elu gelu softmax log_softmax stop_gradient copy normalize transpose"
    yield from [getattr(ops, name) for name in names.split()]
    names = "mean sum max amax min amin prod var std argmax argmin flip expand_dims unstack"
    yield lambda x: [getattr(ops, name)(x, axis=2) for name in names.split()]
    yield lambda x: [f(x * x + 1) for f in (ops.sqrt, ops.rsqrt, ops.log)]
    yield lambda x: [f(x, 0.5) for f in (ops.maximum, ops.minimum, ops.equal, ops.not_equal, ops.divide)]
    yield lambda x: [ops.clip(x, -1, 0.5), ops.where(x > 0, x, 2), ops.cast(x * 9, "int32") / 2, ops.swapaxes(x, 1, 3)]
    yield lambda x: [x @ np.ones((4, 2), np.float32), ops.einsum("bhwc,bhvc->bwv", x, x), ops.take(x, [2, 0], 1)]
    yield lambda x: [ops.concatenate([x, x], 2), ops.stack([x, x], -1), ops.split(x, 2, 3), ops.split(x, [1, 4], 1)]
    yield lambda x: [ops.tile(x, (1, 2, 1, 2)), ops.repeat(x, 2, 1), ops.squeeze(x[:, :1], 1), ops.reshape(x, (-1, 3))]
    yield lambda x: [ops.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), mode) for mode in ("constant", "reflect")]
    yield lambda x: [ops.max_pool(x, 2), ops.average_pool(x, 2, 1, "same"), ops.image.resize(x, (4, 9))]
    yield lambda x: [ops.depth_to_space(x, 2), ops.space_to_depth(x[:, 1:], 2), ops.broadcast_to(x[:, :1], (2, *IMAGE))]


def keras2_cases(keras):
    import tensorflow as tf

    nn, math = keras.layers, tf.math
    yield from [nn.ThresholdedReLU(0.5), nn.Dense(3, tf.nn.relu6), nn.Dense(3, tf.nn.softmax)]
    yield lambda x: [math.logical_and(x > 0, x < 1), math.logical_or(x > 1, x < 0), math.logical_not(x > 0)]
    yield lambda x: [math.add_n([tf.zeros_like(x), tf.ones_like(x), x]), tf.slice(x, (0, 1, 2, 0), (-1, 3, 2, 4))]
    yield from [nn.RandomCrop(4, 5), math.log_sigmoid, lambda x: tf.nn.bias_add(math.log1p(x * x), [1.0, 2, 3, 4])]
    yield lambda x: [tf.norm(x, axis=2), tf.cumsum(x, 2), tf.reduce_any(x > 1, 2), tf.reduce_all(x > -1, 2)]
    names = "sign square exp sin cos erf floor ceil round reciprocal tanh sigmoid softplus l2_normalize"
    yield from [getattr(math, name) for name in names.split()]
    yield from [getattr(tf.nn, name) for name in ["silu", "selu", "softsign", "relu", "relu6", "leaky_relu", "elu"]]
    yield from [tf.nn.gelu, tf.nn.softmax, tf.nn.log_softmax, tf.identity, tf.stop_gradient, tf.transpose]
    names = "reduce_mean reduce_sum reduce_max reduce_min reduce_prod reduce_variance reduce_std argmax argmin"
    yield lambda x: [
        f(x, axis=2) for f in (*(getattr(math, name) for name in names.split()), tf.expand_dims, tf.unstack)
    ]
    yield lambda x: [f(x * x + 1) for f in (math.sqrt, math.rsqrt, math.log)]
    names = "add divide maximum minimum equal not_equal squared_difference"
    yield lambda x: [getattr(math, name)(x, 0.5) for name in names.split()]
    yield lambda x: [
        tf.clip_by_value(x, -1, 0.5),
        tf.where(x > 0, x, 2.0),
        tf.cast(x * 9, tf.int32),
        tf.reverse(x, [1]),
    ]
    yield lambda x: [x @ np.ones((4, 2), np.float32), tf.matmul(x, x, transpose_b=True), tf.gather(x, [2, 0], axis=1)]
    yield lambda x: [tf.concat([x, x], 2), tf.stack([x, x], -1), tf.split(x, 2, 3), tf.split(x, [1, -1], 1)]
    yield lambda x: [
        tf.tile(x, (1, 2, 1, 2)),
        tf.repeat(x, 2, 1),
        tf.squeeze(x[:, :1], 1),
        tf.transpose(x, (0, 3, 1, 2)),
    ]
    yield lambda x: [tf.reshape(x, (tf.shape(x)[0], -1)), tf.broadcast_to(x[:, :1], tf.shape(x))]
    yield lambda x: [tf.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), mode) for mode in ("CONSTANT", "SYMMETRIC")]
    yield lambda x: [tf.image.resize(x, (4, 9)), tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x[:, 1:], 2)]


def randomize(model):
    """Positive weights for what must be positive, and no two alike."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        least = 0.5 if "variance" in weight.name else -1
        weight.assign(random.uniform(least, 1, weight.shape).astype(weight.numpy().dtype))
    for layer in model.layers:
        if hasattr(layer, "adapt_mean"):
            layer.finalize_state()
    return model
