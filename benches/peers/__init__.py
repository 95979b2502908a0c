"""The programs that rankwise is compared with."""
