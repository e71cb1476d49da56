import numpy as np

from adbandit.model.features import Encoder, EncoderState
from adbandit.model.features.encoder import SideState
from adbandit.model.features.vocabulary import Vocabulary


def encoder_for(contexts, categorical=()):
    vocabulary = Vocabulary(SideState(), categorical)
    vocabulary.observe(contexts, np.ones(len(contexts)))
    vocabulary.update()
    return Encoder(EncoderState(categorical=list(categorical), context=vocabulary.fields))
