# Latin, abbreviations and English loans that turn up in reports of every language.
acl: acl, lca, lig*\.? cruciat* anter*
mcl: mcl, lig*\.? collateral* (mediale|tibiale), pellegrini stieda, stieda pellegrini, smcl
pcl: pcl, lcp, lig*\.? cruciat* poster*
lcl: lcl, lig*\.? collateral* (laterale|fibulare)
other: mpfl, itb, lig*\.? patell*, plica*, wiberg, dejour, insall, caton, fabella, osgood*
soft_tissue: hoffa*, pes anserin*
effusion: hydrops
baker: baker*
contusion: bone bruis*, bone contusion*
marrow: bone marrow
tear: bucket handle, flap, ramp
grade: >-
  grade, gr, icrs, outerbridge, stoller, kellgren lawrence, kl, noyes, modified outerbridge, lotysch, reicher, crues,
  ahlbäck
abbreviation: >-
  lig, ligg, gr, st, dr, med, lat, ant, post, ca, cca, vs, approx, max, incl, dg, sy, mod(?<!:\smod),
  neg(?=\.\s(for|f[uü]r|para|pour|voor)\b), ^neg
meniscus: (?<![\d.])(?<!\d\s)mm(?!\)), lm
medial: (?<![\d.])(?<!\d\s)mm(?!\)), med(?=\.?\s\w)
lateral: lm, lat(?=\.?\s\w)
fracture: schatzker
oedema: bme
arthritis: kellgren( lawrence)?
moderate: mod
artefact: art[ei]fa[ck]t*, артефакт*
negation: nil, neg, ø
answer: nil
common: xx+, _+
modifier: >-
  [1-4], ii, iii, iv
