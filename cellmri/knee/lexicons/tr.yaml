referral: >-
  klinik( bilgi*| öykü| ön tanı| tanı| soru| endikasyon)?, ön ?tanı*, endikasyon*, öykü, hikaye, anamnez, şikayet*,
  istem (nedeni|gerekçesi), tetkik nedeni, (inceleme |çekim )?tekni(k|ği), yöntem, protokol, sekanslar, karşılaştırma
findings: bulgular, bulgu, rapor
impression: sonuç*, izlenim, yorum, değerlendirme, kanı, kanaat, tanı
question: ön ?tanı(sı|sıyla|ları)*, araştırılması, değerlendirilmesi (rica|isten)*, açısından tetkik
negation: ne(?= \w+ ne ), hayır, negatif, ne de
# A negative verb carries -me/-ma before its tense: izlen-me-di, izlen-me-mektedir. The affirmative izlen-mektedir does not.
negation_after: >-
  yok*, değil*, *m[ae]di, *m[ae]miş*, *memekte*, *mamakta*, *memekle, *mamakla, *m[iu]yor*,
  (göster|içer|izlen|görül|et|ol|ulaş|uzan|bulun|saptan)m[ae](z|yen|yan|den|dan|ksizin), dışlandı, dışlanmıştır,
  ekarte edil(di|miştir), rastlanm(adı|amıştır)
unseen: >-
  (izlen|görül|seçil|gözlen|saptan|vizüalize edil|ayırt edil|takip edil)[ae]?m[ae](di|miş*|mekte*|makta*|z),
  (izlen|görül|seçil)e?m[iu]yor*
pseudo: >-
  deplase olmayan, ayrışma göstermeyen, yer değiştirmemiş, kontrastsız,
  (gerileme|düzelme|iyileşme|kaybolma|kayna)m[ae](di|miş*|mekte*|makta*),
  (değişiklik|gerileme) (izlenme|saptanma|görülme|yok)*
hedge: şüpheli, kuşkulu, olası, belirsiz, kesin olmayan, tartışmalı
hedge_after: >-
  şüphe*, kuşku*, olabil*, olasılı*, düşündür(en|mekte*|ür|dü|müştür|üyor),
  (dışlan|ekarte edil|değerlendiril)[ae]m[aei]*, ekarte edilmesi*, ayırıcı tanı*
likely: muhtemel*, olasılıkla
and: ve, ayrıca, hem, ile
or: veya, ya da, veyahut, ve/veya, ne de
with: eşlik eden, ile birlikte, eşliğinde, beraberinde
but: >-
  ancak, fakat, ama, olup, birlikte, rağmen, karşın, dışında, haricinde, ise, sadece, yalnızca,
  (izlenir|görülür|saptanır|gözlenir|mevcut|var|i)ken
link: ile uyumlu*, uyumlu*, lehine, ile ilişkili, ile temas*
verb: >-
  (izlen|görül|saptan|gözlen|göster|değerlendiril|art)(di|dü|miş*|müş*|mekte*|makta*|iyor|üyor|mekle), mevcut*, var,
  vardır, dikkati? çek*, *(ld|kt|ğd)[iu]r
acl: >-
  öçb*, (ön |anterior )?(çapraz|krusiat|krusiyat) (bağ|ligaman)*,
  (ön|anterior) ve (arka|posterior) (çapraz|krusiat) (bağ|ligaman)*, çapraz(?= ve)
mcl: >-
  iyb*, mkl, ((iç|medi[ay]*) )?(yan|kol+ateral) (bağ|ligaman|ligament)*,
  (iç|medi[ay]*) ve (dış|lateral) (yan|kol+ateral) (bağ|ligaman|ligament)*
ligaments: bağlar*, ligamanlar*, (bağ|ligamentöz) yapılar*, bağ(?=\s(yaralan|hasar|yırt|lezyon|patoloji)), ligamentöz
meniscus: menisk*, menisküs*, im(?=\s?[:/]), dm(?=\s?[:/])
cartilage: kıkırda*, kartilaj*, (osteo)?kondral, eklem (aralı|mesafe)*(?! ((\w+ ){0,4}(sıvı|efüz|effüz|mayi)))
marrow: (kemik )?ili(k|ği)*, medül*, subkondral, trabeküler
bone: kemik*, kemiğ*, osseöz
synovium: sinov[iy]*
popliteal: popliteal (fossa|bölge|alan)*
soft_tissue: yumuşak doku*, cilt*, subkutan*, kas, kaslar*, kasında, yağ (yastı|doku|plan)*, (pre|infra)patellar*
pcl: açb*, (arka|posterior) (çapraz|krusiat) (bağ|ligaman)*
lcl: dyb*, lkl, (dış|lateral|fibular) (yan|kol+ateral) (bağ|ligaman|ligament)*
other: >-
  (patellar )?tendon*, patellar (ligaman|bağ)*, kuadriseps*, (patellar )?retinakul*, iliotibial, popliteus, kapsül*,
  plika*, gangli[oy]*, (para)?menisk(al|üs) kist*
place: >-
  kondil*, plato*, tibia(da|nın)?, femur(da|un)?, fibula*, patella*, trokle*, faset*, kompartı?man*, trikompart*,
  patello ?femoral*, femoro ?(tibial|patellar)*, tibi[oy]* ?femoral*, retropatellar*
effusion: >-
  ef+üzyon*, *hemartroz*, (eklem*|intra ?artiküler|suprapatellar*) ~ ~ (sıvı|mayi)*, (sıvı|mayi) artış*,
  sinov[iy]* sıvı*, hidrartroz*, (sıvı|mayi) (birikim|koleksiyon|miktar)*, serbest (sıvı|mayi)*,
  ^(sıvı|mayi)(?=\s?:\s?\w+(\s\w+)?\W?$),
  ^eklem( aralığı)?\s?: ~ ~ (sıvı|mayi)
synovitis: sinovit*, pannus
baker: baker( s)?( kist*)?, popliteal kist*
contusion: kontüzyo*, kemik ezi*, ezilme*, mikro ?(fraktür|kırık)*, kemik (bere|zedelen)*, bone bruise
fracture: kırı(k|ğ)*, fraktür*, kortikal (kesinti|devamsızlık|ayrılma|basamak)*, segond, çökme*, fissür hattı, kırıl*
arthritis: osteoartrit*, dejeneratif artrit*, *(?<!hem)(?<!hidr)artroz*, kemik açığa çık*, açıkta kemik
chondropathy: kondropati*, kondromala[sz]*, osteofit*
tear: >-
  yırtı*, rüptür*, kop(ma|uk|muş)*, devamsızlı*,
  (bütünlü|devamlılı|sürekli)* (\w+ )?(kayb|kayıp|bozul|bozuk|kesinti)*, kesinti*, avülsiyon*, kova sapı, kopuk*,
  kopmuş*, ayrışma*, yırtıl*, rüptüre*, ayrılmış*
surface: yüz(ey|ü|e|ler)* (\w+ )?(ulaş|uzan|açıl|ilişki|temas)*, masere, trunk*, küntleş*
sprain: sprain*, burkul*, zorlan*, gerilme*, strain*
injury: lezyon*, hasar*, yaralanma*, zedelen*
degeneration: >-
  dejenera*, mukoid, miksoid, (sinyal|intensite) (artış|artım|değişik)*, artmış sinyal*, hiperintens*, meniskopati*,
  ekstrü*, skar*, (lineer|intramenisk)* sinyal*, heterojen*, dejenere*
loss: >-
  kayıp*, kayb*, incel(me|miş|di)*, defekt*, fissür*, ülser*, erozyon*, aşınma*, düzensiz*, daral*, azal*, yumuşama,
  dejeneratif değişik*, silin*, dökül*, yıpran*, fibrilasyon*, incelmi*
thickening: kalınlaş*, hipertrof*, prolifer*, hiperplaz*, [ie]nflam*, kontrast(lanma| tutul)*, kalınlık artış*
oedema: ödem*
cyst: kist*, koleksiyon*
abnormality: patoloji*, anormal*, özellik, bulgu*, değişiklik*
normal: >-
  normal*, doğal*, sağlam*, intakt*, korun*, olağan*, salim*, tabii*, fizyolojik*, bütünlü*, devamlılı*, sürekliliğ*,
  düzgün*, düzenli*, fossa (açık|serbest)*, normal sınırlar*, sağlıklı*, olağan görünüm*, muntazam*, homojen*
medial: medi(al|yal)*, iç, im(?=\s?[:/]), medyal*
lateral: lateral*, dış, dm(?=\s?[:/])
patellofemoral: patella*, retropatellar*, patello ?femoral*, femoro ?patellar*, trokle*, faset*
both: her iki (menisk|kompartı?man)*, femoro ?tibial*, tibi[oy]* ?femoral*
everywhere: trikompart*, (üç|tüm) kompartı?man*, her üç kompartı?man*, bütün kompartı?man*
trace: minimal*, eser, çok az, sıvama*, milimetrik
mild: >-
  hafif*, az, küçük*, düşük (dereceli|derece|grade*|evre*), yüzeyel*, yüzeysel*, erken, başlangıç*, ılımlı, silik,
  (birinci|ikinci) derece*, (yarı*|50 *) (daha )?(az|alt)*
moderate: orta(?! (kesim|bölüm|kısım|1/3|hat))
marked: belirgin*, yaygın*, geniş, anlamlı, önemli
severe: >-
  büyük*, ileri*, şiddetli, ciddi, ağır, masif, bol, dev, çok miktarda, yoğun, yüksek (dereceli|derece|grade*|evre*),
  tam( kat*)?, tama yakın, tamamen, komplet*, (sub)?total*, derin, üçüncü derece*,
  (yarı*|50 *) (daha )?(fazla|çoğ|aşan|üzeri)*, aşırı, çok büyük, fazla miktarda, yaygın tam,
  kemiğe (kadar|dek|ulaşan|uzanan)
partial: parsiyel*, kısmi*, inkomplet
internal: intramenisk*, intrasubstan*
old: eski*, kronik*, iyileşmiş, kaynamış, geçirilmiş, sekel*, skar*, geçirilmi*, iyileşmi*, önceki
recent: (sub)?akut*, yeni
degenerative: dejeneratif*, dejenerasyon*, reaktif*, stres*, subkondral kist*
grade: evre, derece*, grad, tip
common: >-
  bir, bu, her, iki, de, da, için, olarak, ait, diz*, sağ, sol, mr, mrg, eklem*, bağ*, lif*, boynuz*, arka, ön, gövde*,
  sinyal*, femoral, tibial, düzey*, miktar*, içi*, net, görünüm*, yapı*, sınırlar*, hattı, ağrı*, inceleme*, diğer,
  d[ae], n[iı]n, kalınlı*
anterior: ön
posterior: arka
complaint: ağrı*, travma*, düşme*, kaza*, kilitlenme*, şişli*, yaşında*, hasta(da|nın)?, şikayet*, darbe*
fibres: lif*
disclaimer: gözden kaç*
advice: ^eğer
relative: anne(si|sinde)?, baba(si|sinda)?, kardeş*, aile öykü*
answer: evet, hayır, var, yok, negatif, pozitif
latter: ikincisi
former: ilki, birincisi
anatomy: >-
  akciğer*, plevra*, kalp, mediasten*, toraks*, karaciğer*, dalak*, böbrek*, beyin*, vertebra*, disk*, omuz*, kalça*
