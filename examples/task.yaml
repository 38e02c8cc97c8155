labels:
  billing: This message is about a bill, a charge or a refund.
  delivery: This message is about shipping or a delivery.
  fault: This message reports a broken or faulty product.
  praise: This message thanks or praises the company.
