# The clauses are invented, and the expected terms are model-labelled. No lawyer has reviewed them.

- id: law-01
  category: governing_law
  difficulty: easy
  clause: This Agreement is governed by the laws of the State of Delaware.
  expected: {jurisdiction: Delaware}
  metadata: &origin {source: synthetic, labelled_by: model}

- id: law-02
  category: governing_law
  difficulty: easy
  clause: The laws of Singapore govern this Agreement and each Order placed under it.
  expected: {jurisdiction: Singapore}
  metadata: *origin

- id: law-03
  category: governing_law
  difficulty: easy
  clause: This Licence shall be construed in accordance with the laws of the State of New York.
  expected: {jurisdiction: New York}
  metadata: *origin

- id: law-04
  category: governing_law
  difficulty: easy
  clause: Any dispute under this Contract will be decided under the law of Ireland.
  expected: {jurisdiction: Ireland}
  metadata: *origin

- id: law-05
  category: governing_law
  difficulty: easy
  clause: The laws of the Province of Ontario apply to these Terms.
  expected: {jurisdiction: Ontario}
  metadata: *origin

- id: law-06
  category: governing_law
  difficulty: medium
  clause: This Agreement, and any non-contractual claim arising from it, is subject to the laws of England and Wales.
  expected: {jurisdiction: England and Wales}
  metadata: *origin

- id: law-07
  category: governing_law
  difficulty: medium
  clause: Without regard to its rules on conflict of laws, the internal laws of the Commonwealth of Virginia control the meaning of this Agreement.
  expected: {jurisdiction: Virginia}
  metadata: *origin

- id: law-08
  category: governing_law
  difficulty: medium
  clause: The parties exclude the UN Convention on Contracts for the International Sale of Goods and choose the laws of Switzerland.
  expected: {jurisdiction: Switzerland}
  metadata: *origin

- id: law-09
  category: governing_law
  difficulty: medium
  clause: California law governs all matters relating to this Subscription.
  expected: {jurisdiction: California}
  metadata: *origin

- id: law-10
  category: governing_law
  difficulty: hard
  clause: Supplier, a company formed under the laws of Nevada, agrees that this Agreement is governed by the laws of Texas.
  expected: {jurisdiction: Texas}
  metadata: *origin

- id: law-11
  category: governing_law
  difficulty: hard
  clause: Hearings take place in Paris, but the tribunal shall decide the merits under the laws of Sweden.
  expected: {jurisdiction: Sweden}
  metadata: *origin

- id: law-12
  category: governing_law
  difficulty: hard
  clause: The courts of Amsterdam have exclusive jurisdiction and shall apply Dutch law, that is, the law of the Netherlands.
  expected: {jurisdiction: Netherlands}
  metadata: *origin

- id: law-13
  category: governing_law
  difficulty: edge_case
  clause: Section 14 is amended by replacing "the laws of Illinois" with "the laws of Colorado".
  expected: {jurisdiction: Colorado}
  metadata: *origin

- id: law-14
  category: governing_law
  difficulty: edge_case
  clause: The parties submit to the courts of Tokyo. They have not chosen a governing law.
  expected: {jurisdiction: null}
  metadata: *origin

- id: law-15
  category: governing_law
  difficulty: edge_case
  clause: THIS GUARANTY IS GOVERNED BY THE LAWS OF THE STATE OF OREGON.
  expected: {jurisdiction: Oregon}
  metadata: *origin

- id: term-01
  category: termination
  difficulty: easy
  clause: Either party may terminate this Agreement for convenience on 30 days' written notice.
  expected: {notice_days: 30}
  metadata: *origin

- id: term-02
  category: termination
  difficulty: easy
  clause: Customer may cancel at any time by giving sixty (60) days' notice.
  expected: {notice_days: 60}
  metadata: *origin

- id: term-03
  category: termination
  difficulty: easy
  clause: This Agreement may be ended by either side, for any reason, with ninety days' notice.
  expected: {notice_days: 90}
  metadata: *origin

- id: term-04
  category: termination
  difficulty: easy
  clause: The Consultant may end the engagement without cause on 14 calendar days' notice.
  expected: {notice_days: 14}
  metadata: *origin

- id: term-05
  category: termination
  difficulty: easy
  clause: Either party may terminate at will after a 45-day notice period.
  expected: {notice_days: 45}
  metadata: *origin

- id: term-06
  category: termination
  difficulty: medium
  clause: The Tenant may end this lease without giving a reason on three months' written notice.
  expected: {notice_days: 90}
  metadata: *origin

- id: term-07
  category: termination
  difficulty: medium
  clause: Two weeks' notice by email is enough for either party to end the pilot.
  expected: {notice_days: 14}
  metadata: *origin

- id: term-08
  category: termination
  difficulty: medium
  clause: On no less than one hundred twenty (120) days' prior notice, Distributor may terminate without cause.
  expected: {notice_days: 120}
  metadata: *origin

- id: term-09
  category: termination
  difficulty: medium
  clause: Either party may walk away, for any reason or none, on forty-five days' notice.
  expected: {notice_days: 45}
  metadata: *origin

- id: term-10
  category: termination
  difficulty: hard
  clause: A party may terminate for a breach left uncured for 10 days, or for convenience on 60 days' notice.
  expected: {notice_days: 60}
  metadata: *origin

- id: term-11
  category: termination
  difficulty: hard
  clause: Buyer may terminate without cause on 75 days' notice, and for cause on 5 days' notice.
  expected: {notice_days: 75}
  metadata: *origin

- id: term-12
  category: termination
  difficulty: hard
  clause: Six months' notice is required to terminate for convenience, and fees accrue for the first 20 days of that period.
  expected: {notice_days: 180}
  metadata: *origin

- id: term-13
  category: termination
  difficulty: edge_case
  clause: Neither party may terminate this Agreement except for material breach.
  expected: {notice_days: null}
  metadata: *origin

- id: term-14
  category: termination
  difficulty: edge_case
  clause: The 30-day right to terminate for convenience in Section 9 is deleted.
  expected: {notice_days: null}
  metadata: *origin

- id: term-15
  category: termination
  difficulty: edge_case
  clause: Customer may terminate for convenience on 0 days' notice, with effect on receipt.
  expected: {notice_days: 0}
  metadata: *origin

- id: renew-01
  category: renewal
  difficulty: easy
  clause: This Agreement renews automatically for successive 12-month terms.
  expected: {auto_renews: true, renewal_months: 12}
  metadata: *origin

- id: renew-02
  category: renewal
  difficulty: easy
  clause: The subscription will automatically renew for one year at the end of each term.
  expected: {auto_renews: true, renewal_months: 12}
  metadata: *origin

- id: renew-03
  category: renewal
  difficulty: easy
  clause: Unless cancelled, the plan will automatically renew for further periods of six months.
  expected: {auto_renews: true, renewal_months: 6}
  metadata: *origin

- id: renew-04
  category: renewal
  difficulty: easy
  clause: This Agreement ends on the Expiry Date and does not renew.
  expected: {auto_renews: false, renewal_months: null}
  metadata: *origin

- id: renew-05
  category: renewal
  difficulty: easy
  clause: The Term shall automatically extend by two (2) years each time it would otherwise end.
  expected: {auto_renews: true, renewal_months: 24}
  metadata: *origin

- id: renew-06
  category: renewal
  difficulty: medium
  clause: After the initial three-year term, this Agreement renews for one-year periods unless either party objects.
  expected: {auto_renews: true, renewal_months: 12}
  metadata: *origin

- id: renew-07
  category: renewal
  difficulty: medium
  clause: The parties may renew this Agreement for 18 months by signing an amendment.
  expected: {auto_renews: false, renewal_months: 18}
  metadata: *origin

- id: renew-08
  category: renewal
  difficulty: medium
  clause: The Licence will not automatically renew, but Licensee has an option to extend it by five years.
  expected: {auto_renews: false, renewal_months: 60}
  metadata: *origin

- id: renew-09
  category: renewal
  difficulty: medium
  clause: The service continues from month to month unless either party gives notice.
  expected: {auto_renews: true, renewal_months: 1}
  metadata: *origin

- id: renew-10
  category: renewal
  difficulty: hard
  clause: This Agreement shall renew, unless a party objects 90 days before expiry, for additional terms of two years.
  expected: {auto_renews: true, renewal_months: 24}
  metadata: *origin

- id: renew-11
  category: renewal
  difficulty: hard
  clause: Absent notice to the contrary, each term is followed by another of three years.
  expected: {auto_renews: true, renewal_months: 36}
  metadata: *origin

- id: renew-12
  category: renewal
  difficulty: hard
  clause: Support is renewed automatically for twelve months, and fees may rise once every 24 months.
  expected: {auto_renews: true, renewal_months: 12}
  metadata: *origin

- id: renew-13
  category: renewal
  difficulty: edge_case
  clause: This is a perpetual licence, so no question of renewal arises.
  expected: {auto_renews: false, renewal_months: null}
  metadata: *origin

- id: renew-14
  category: renewal
  difficulty: edge_case
  clause: The Order does not renew unless both parties agree in writing.
  expected: {auto_renews: false, renewal_months: null}
  metadata: *origin

- id: renew-15
  category: renewal
  difficulty: edge_case
  clause: On each anniversary the Term is automatically extended by one year, so that it never has less than four years to run.
  expected: {auto_renews: true, renewal_months: 12}
  metadata: *origin

- id: pay-01
  category: payment
  difficulty: easy
  clause: Invoices are payable within 30 days. Late amounts bear interest of 1.5% a month.
  expected: {due_days: 30, late_percent: 1.5}
  metadata: *origin

- id: pay-02
  category: payment
  difficulty: easy
  clause: Payment terms are net 45.
  expected: {due_days: 45, late_percent: null}
  metadata: *origin

- id: pay-03
  category: payment
  difficulty: easy
  clause: Customer shall pay each invoice within sixty (60) days of its date.
  expected: {due_days: 60, late_percent: null}
  metadata: *origin

- id: pay-04
  category: payment
  difficulty: easy
  clause: Fees are due 15 days after invoicing, and overdue sums accrue 1% per month.
  expected: {due_days: 15, late_percent: 1}
  metadata: *origin

- id: pay-05
  category: payment
  difficulty: easy
  clause: Buyer will pay within ten days of delivery, failing which a charge of 2% a month applies.
  expected: {due_days: 10, late_percent: 2}
  metadata: *origin

- id: pay-06
  category: payment
  difficulty: medium
  clause: Undisputed invoices are due Net 90, with interest on arrears at 0.75% monthly or the legal maximum if lower.
  expected: {due_days: 90, late_percent: 0.75}
  metadata: *origin

- id: pay-07
  category: payment
  difficulty: medium
  clause: Each invoice must be settled within four weeks of receipt.
  expected: {due_days: 28, late_percent: null}
  metadata: *origin

- id: pay-08
  category: payment
  difficulty: medium
  clause: The Client has twenty-one (21) calendar days to pay. Interest then runs at 1.25 % for each month or part of one.
  expected: {due_days: 21, late_percent: 1.25}
  metadata: *origin

- id: pay-09
  category: payment
  difficulty: medium
  clause: Invoices are due in 30 days. Overdue balances bear interest at 18% a year.
  expected: {due_days: 30, late_percent: 1.5}
  metadata: *origin

- id: pay-10
  category: payment
  difficulty: hard
  clause: Terms are 2% discount for payment in 10 days, otherwise net 30.
  expected: {due_days: 30, late_percent: null}
  metadata: *origin

- id: pay-11
  category: payment
  difficulty: hard
  clause: Customer must dispute an invoice within 7 days and pay it within 40 days.
  expected: {due_days: 40, late_percent: null}
  metadata: *origin

- id: pay-12
  category: payment
  difficulty: hard
  clause: Royalties are payable within 45 days of each invoice, with late interest of 1% a month, and may be audited for three years.
  expected: {due_days: 45, late_percent: 1}
  metadata: *origin

- id: pay-13
  category: payment
  difficulty: edge_case
  clause: All fees are due immediately on receipt of the invoice.
  expected: {due_days: 0, late_percent: null}
  metadata: *origin

- id: pay-14
  category: payment
  difficulty: edge_case
  clause: The Services are provided free of charge, and no invoice will be issued.
  expected: {due_days: null, late_percent: null}
  metadata: *origin

- id: pay-15
  category: payment
  difficulty: edge_case
  clause: Payment is due within 30 days. The parties agree that late sums bear interest at 0%.
  expected: {due_days: 30, late_percent: 0}
  metadata: *origin

- id: cap-01
  category: liability
  difficulty: easy
  clause: Supplier's total liability shall not exceed $100,000.
  expected: {cap: 100000, currency: USD}
  metadata: *origin

- id: cap-02
  category: liability
  difficulty: easy
  clause: Each party's liability under this Agreement is limited to €250,000.
  expected: {cap: 250000, currency: EUR}
  metadata: *origin

- id: cap-03
  category: liability
  difficulty: easy
  clause: In no event will the Agency be liable for more than £50,000.
  expected: {cap: 50000, currency: GBP}
  metadata: *origin

- id: cap-04
  category: liability
  difficulty: easy
  clause: Our aggregate liability is capped at USD 5,000.
  expected: {cap: 5000, currency: USD}
  metadata: *origin

- id: cap-05
  category: liability
  difficulty: easy
  clause: Liability for all claims together is limited to CHF 75,000.
  expected: {cap: 75000, currency: CHF}
  metadata: *origin

- id: cap-06
  category: liability
  difficulty: medium
  clause: Except for fraud, neither party is liable for more than five hundred thousand dollars ($500,000).
  expected: {cap: 500000, currency: USD}
  metadata: *origin

- id: cap-07
  category: liability
  difficulty: medium
  clause: The Vendor's liability, whether in contract or tort, will not exceed EUR 1,200,000 in total.
  expected: {cap: 1200000, currency: EUR}
  metadata: *origin

- id: cap-08
  category: liability
  difficulty: medium
  clause: Licensor's entire liability is limited to the fees paid in the twelve months before the claim.
  expected: {cap: null, currency: null}
  metadata: *origin

- id: cap-09
  category: liability
  difficulty: medium
  clause: The Contractor's liability shall not exceed $2 million.
  expected: {cap: 2000000, currency: USD}
  metadata: *origin

- id: cap-10
  category: liability
  difficulty: hard
  clause: Claims under £1,000 are disregarded, and total liability is capped at £400,000.
  expected: {cap: 400000, currency: GBP}
  metadata: *origin

- id: cap-11
  category: liability
  difficulty: hard
  clause: Liability is limited to $300,000, save that for data breaches the limit is $3,000,000.
  expected: {cap: 300000, currency: USD}
  metadata: *origin

- id: cap-12
  category: liability
  difficulty: hard
  clause: The Carrier's liability is limited to 80,000 Canadian dollars.
  expected: {cap: 80000, currency: CAD}
  metadata: *origin

- id: cap-13
  category: liability
  difficulty: edge_case
  clause: Nothing in this Agreement limits either party's liability.
  expected: {cap: null, currency: null}
  metadata: *origin

- id: cap-14
  category: liability
  difficulty: edge_case
  clause: The Supplier shall carry insurance of $1,000,000, which does not cap its liability.
  expected: {cap: null, currency: null}
  metadata: *origin

- id: cap-15
  category: liability
  difficulty: edge_case
  clause: As the Software is a free trial, our liability is limited to $0.
  expected: {cap: 0, currency: USD}
  metadata: *origin

- id: nda-01
  category: confidentiality
  difficulty: easy
  clause: These obligations continue for three years after this Agreement ends.
  expected: {secrecy_months: 36}
  metadata: *origin

- id: nda-02
  category: confidentiality
  difficulty: easy
  clause: The Recipient shall keep the information secret for 24 months after termination.
  expected: {secrecy_months: 24}
  metadata: *origin

- id: nda-03
  category: confidentiality
  difficulty: easy
  clause: Confidentiality survives expiry for five (5) years.
  expected: {secrecy_months: 60}
  metadata: *origin

- id: nda-04
  category: confidentiality
  difficulty: easy
  clause: For one year after the engagement ends, the Consultant shall not disclose Client Data.
  expected: {secrecy_months: 12}
  metadata: *origin

- id: nda-05
  category: confidentiality
  difficulty: easy
  clause: The duty of confidence lasts for 18 months following termination.
  expected: {secrecy_months: 18}
  metadata: *origin

- id: nda-06
  category: confidentiality
  difficulty: medium
  clause: During the Term and for a two-year period after it, each party shall protect the other's Confidential Information.
  expected: {secrecy_months: 24}
  metadata: *origin

- id: nda-07
  category: confidentiality
  difficulty: medium
  clause: Section 7 (Confidentiality) outlives this Agreement by seven years.
  expected: {secrecy_months: 84}
  metadata: *origin

- id: nda-08
  category: confidentiality
  difficulty: medium
  clause: The restrictions lapse thirty-six (36) months after the last Order expires.
  expected: {secrecy_months: 36}
  metadata: *origin

- id: nda-09
  category: confidentiality
  difficulty: medium
  clause: These duties end on the fourth anniversary of termination.
  expected: {secrecy_months: 48}
  metadata: *origin

- id: nda-10
  category: confidentiality
  difficulty: hard
  clause: Recipient shall return all copies within 30 days of termination and keep their contents confidential for two years from that date.
  expected: {secrecy_months: 24}
  metadata: *origin

- id: nda-11
  category: confidentiality
  difficulty: hard
  clause: Confidentiality lasts ten years after termination, although backups may be kept for only 6 months.
  expected: {secrecy_months: 120}
  metadata: *origin

- id: nda-12
  category: confidentiality
  difficulty: hard
  clause: After termination the Employee remains bound for twelve months, and for longer only if a court so orders.
  expected: {secrecy_months: 12}
  metadata: *origin

- id: nda-13
  category: confidentiality
  difficulty: edge_case
  clause: Trade secrets must be protected for as long as they remain secret.
  expected: {secrecy_months: null}
  metadata: *origin

- id: nda-14
  category: confidentiality
  difficulty: edge_case
  clause: The duty of confidentiality ends together with this Agreement.
  expected: {secrecy_months: 0}
  metadata: *origin

- id: nda-15
  category: confidentiality
  difficulty: edge_case
  clause: The parties will agree on confidentiality in a separate document.
  expected: {secrecy_months: null}
  metadata: *origin
