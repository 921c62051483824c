"""Multi-label neighbour classifiers, embeddings that suit them, and tools for tags."""

from sklip.multilabel._classifiers.brknn import BRkNN
from sklip.multilabel._classifiers.ecc import ECCkNN
from sklip.multilabel._classifiers.iblr import IBLR
from sklip.multilabel._classifiers.mlknn import MLkNN
from sklip.multilabel._embeddings.estimator import JaccardEmbedding
from sklip.multilabel._folds import MultilabelStratifiedKFold
from sklip.multilabel._plot import plot_embedding
from sklip.multilabel._top_labels import top_labels

__all__ = [
    "IBLR",
    "BRkNN",
    "ECCkNN",
    "JaccardEmbedding",
    "MLkNN",
    "MultilabelStratifiedKFold",
    "plot_embedding",
    "top_labels",
]
