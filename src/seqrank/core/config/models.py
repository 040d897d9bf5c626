from seqrank.core.config.section import Section


class TrainConfig(Section):
    pass


class ModelsConfig(Section):
    pass
