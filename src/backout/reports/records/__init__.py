"""Operations and incident records, derived from history."""
