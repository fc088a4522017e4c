name: checkout fix stays in scope
allow: [api/checkout/**, api/payments/**, tests/checkout/**]
fail_if:
  touched: [migrations/**]
  tests_weakened: [tests/**]
  unapproved: [api/payments/**]
  no_rollback_note: true
evidence: pytest tests/checkout*
