"""DIN, DMR and RIB: their layers, training and export."""
