"""The classifiers that the attack benchmarks train, and cache in the benchmarks' store."""

import advt_lib as advt
import common


def train_plain_classifier(data, fold=0):
    """Train the demo's CIFAR network on one fold."""
    recipe = advt.Recipe(width=24, epochs=4, batch_size=128, seed=fold)
    return advt.train(*data.fold(fold), recipe, store=common.STORE_DIRECTORY).classifier


def train_robust_classifier(data, threat, seed, network="small"):
    """Train a network adversarially. It is narrow, so that stock AutoAttack takes minutes."""
    train, val = data.fold(0)
    if data.image_shape[0] == 1:
        recipe, steps = (
            advt.Recipe(network, 8, 1, 6, 64, learning_rate=0.05, flip=False, seed=seed),
            5,
        )
    else:
        recipe, steps = advt.Recipe(network, 12, 1, 3, 128, learning_rate=0.05, seed=seed), 1
    return advt.train_adversarially(
        train, val.first(200), threat, recipe, steps=steps, store=common.STORE_DIRECTORY
    ).classifier
