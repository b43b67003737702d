//! Ten kinds of ship, built afresh for each render. Kinds share hulls and paint, and differ in what is on deck.

use super::primitives::{Hull, Paint, ShipBuilder, spaced};
use super::ship::Ship;
use crate::synth::draw::Draw;
use glam::{Vec2, vec2};

/// Makes a random ship of one kind.
pub type Builder = fn(&mut Draw) -> Ship;

pub const FLEET: [(&str, Builder); 10] = [
    ("aircraft-carrier", aircraft_carrier),
    ("bulk-carrier", bulk_carrier),
    ("container-ship", container_ship),
    ("cruise-ship", cruise_ship),
    ("destroyer", destroyer),
    ("frigate", frigate),
    ("gas-carrier", gas_carrier),
    ("helicopter-carrier", helicopter_carrier),
    ("oil-tanker", oil_tanker),
    ("submarine", submarine),
];

const WHITE: Paint = [228, 228, 222];
const BLACK: Paint = [38, 38, 40];
const YELLOW: Paint = [205, 180, 90];
const ORANGE: Paint = [215, 110, 50];
const DECKS: [Paint; 5] = [[140, 72, 60], [118, 66, 58], [72, 112, 88], [120, 122, 120], [156, 98, 80]];
const SIDES: [Paint; 4] = [BLACK, [36, 60, 110], [130, 48, 40], [40, 84, 66]];
const CONTAINERS: [Paint; 7] =
    [[150, 70, 56], [56, 88, 140], [200, 200, 196], [120, 60, 52], [70, 120, 96], [190, 120, 66], [128, 134, 138]];

fn shaded(paint: Paint, gain: f32) -> Paint {
    paint.map(|level| (f32::from(level) * gain) as u8)
}

fn grey(draw: &mut Draw, darkest: f32, lightest: f32) -> Paint {
    shaded([244, 250, 255], draw.between(darkest, lightest) / 255.0)
}

/// A hull with its house, funnel and winches. It gives the beam and the deck's paint too.
fn merchant(draw: &mut Draw) -> (ShipBuilder, f32, Paint) {
    let beam = draw.between(0.135, 0.18);
    let deck = shaded(draw.pick(&DECKS), draw.between(0.85, 1.15));
    let mut builder = ShipBuilder::surface_ship(Hull {
        beam,
        depth: 0.08,
        bow: draw.between(0.11, 0.18),
        side: draw.pick(&SIDES),
        deck,
    });
    let house = draw.between(-0.385, -0.365);
    builder.block([house, 0.0], [0.055, 0.7 * beam, 0.06], WHITE);
    builder.bar(vec2(house + 0.015, -beam / 2.0), vec2(house + 0.015, beam / 2.0), 0.016, [0.06, 0.068], WHITE);
    builder.block([-0.435, 0.0], [0.035, 0.05, 0.05], draw.pick(&[WHITE, SIDES[1], SIDES[2]]));
    builder.drum([-0.435, 0.0], 0.009, 0.07, BLACK);
    builder.block([-0.48, 0.02], [0.03, 0.012, 0.02], ORANGE);
    for (x, y) in [(0.44, 0.018), (0.44, -0.018), (-0.475, -0.03)] {
        builder.block([x, y], [0.014, 0.016, 0.008], shaded(deck, 0.6));
    }
    (builder, beam, deck)
}

fn container_ship(draw: &mut Draw) -> Ship {
    let (mut builder, beam, _) = merchant(draw);
    let bays = 11 + draw.below(5);
    let rows = 7 + draw.below(4);
    let palette = [(); 4].map(|()| draw.pick(&CONTAINERS));
    for x in spaced([-0.33, 0.39], bays) {
        let tiers = 1 + draw.below(4);
        for y in spaced([-0.46 * beam, 0.46 * beam], rows).filter(|y| x < 0.32 || y.abs() < 0.33 * beam) {
            let size = [0.62 / bays as f32, 0.86 * beam / rows as f32, 0.009 * (tiers + draw.below(2)) as f32];
            builder.block([x, y], size, shaded(draw.pick(&palette), draw.between(0.85, 1.2)));
        }
    }
    builder.launch()
}

fn bulk_carrier(draw: &mut Draw) -> Ship {
    let (mut builder, beam, deck) = merchant(draw);
    let holds = draw.pick(&[5, 5, 7, 9]);
    let geared = draw.chance(0.6);
    let pitch = 0.72 / holds as f32;
    let hatch = shaded(if draw.chance(0.7) { deck } else { DECKS[3] }, 1.25);
    for (index, x) in spaced([-0.32, 0.4], holds).enumerate() {
        builder.block([x, 0.0], [0.68 * pitch, 0.55 * beam, 0.012], hatch);
        builder.line([x - 0.34 * pitch, 0.0], [x + 0.34 * pitch, 0.0], 0.003, 0.012, shaded(hatch, 0.6));
        if geared && holds == 5 && index > 0 {
            let post = vec2(x - pitch / 2.0, 0.0);
            builder.drum(post.into(), 0.011, 0.06, YELLOW);
            builder.bar(post, post + vec2(0.12, draw.between(-0.02, 0.02)), 0.008, [0.045, 0.052], YELLOW);
        }
    }
    builder.launch()
}

fn oil_tanker(draw: &mut Draw) -> Ship {
    let (mut builder, beam, deck) = merchant(draw);
    let manifold = draw.between(-0.02, 0.06);
    let pipes = if draw.chance(0.5) { shaded(deck, 1.45) } else { grey(draw, 160.0, 210.0) };
    for y in spaced([-0.014, 0.014], 3) {
        builder.block([0.03, y], [0.74, 0.005, 0.012], pipes);
    }
    for x in spaced([manifold - 0.025, manifold + 0.025], 4) {
        builder.block([x, 0.0], [0.005, 0.88 * beam, 0.01], pipes);
    }
    for (index, x) in spaced([-0.32, 0.36], 6 + draw.below(6)).enumerate() {
        builder.block([x, 0.0], [0.003, 0.8 * beam, 0.004], shaded(deck, 0.8));
        builder.drum([x + 0.02, [0.28, -0.28][index % 2] * beam], 0.005, 0.007, pipes);
    }
    builder.circle([draw.between(0.15, 0.25), 0.28 * beam], 0.022, 0.004, draw.pick(&[WHITE, YELLOW]));
    builder.launch()
}

fn gas_carrier(draw: &mut Draw) -> Ship {
    let (mut builder, beam, _) = merchant(draw);
    let tanks = 4 + draw.below(2);
    let radius = (0.44 * beam).min(0.33 / tanks as f32);
    let paint = draw.pick(&[WHITE, WHITE, [170, 104, 76], DECKS[3]]);
    for x in spaced([-0.33, 0.39], tanks) {
        builder.dome([x, 0.0, 0.0], radius, paint);
        builder.drum([x, 0.0], 0.009, radius + 0.008, DECKS[3]);
    }
    builder.bar(vec2(-0.33, 0.0), vec2(0.33, 0.0), 0.006, [radius, radius + 0.003], DECKS[3]);
    builder.launch()
}

fn cruise_ship(draw: &mut Draw) -> Ship {
    let beam = draw.between(0.115, 0.145);
    let deck = draw.pick(&[[170, 140, 104], [96, 130, 160], [170, 176, 176]]);
    let mut builder = ShipBuilder::surface_ship(Hull { beam, depth: 0.07, bow: 0.22, side: WHITE, deck });
    for tier in [0.0, 1.0, 2.0] {
        let size = [0.82 - 0.05 * tier, (0.9 - 0.06 * tier) * beam, 0.04 + 0.025 * tier];
        builder.block([-0.06, 0.0], size, shaded(WHITE, draw.between(0.88, 1.0)));
    }
    builder.line([-0.15, 0.0], [0.17, 0.0], 0.55 * beam, 0.09, deck);
    for x in spaced([-0.12, 0.14], 1 + draw.below(3)) {
        builder.block([x, 0.0], [0.036, 0.024, 0.092], [70, 170, 200]);
    }
    for side in [-0.47, 0.47] {
        spaced([-0.27, 0.2], 9).for_each(|x| builder.block([x, side * beam], [0.036, 0.012, 0.03], ORANGE));
    }
    builder.block([-0.24, 0.0], [0.06, 0.036, 0.125], draw.pick(&[WHITE, YELLOW, SIDES[1], SIDES[2]]));
    builder.dome([0.23, 0.0, 0.09], 0.014, WHITE);
    builder.launch()
}

/// A hull with a landing pad, a hangar, a bridge and a gun. It gives the paint of its upper works too.
fn escort(draw: &mut Draw) -> (ShipBuilder, Paint) {
    let beam = draw.between(0.11, 0.135);
    let deck = grey(draw, 85.0, 130.0);
    let works = grey(draw, 145.0, 190.0);
    let mut builder =
        ShipBuilder::surface_ship(Hull { beam, depth: 0.075, bow: draw.between(0.36, 0.44), side: works, deck });
    builder.circle([-0.415, 0.0], 0.032, 0.0, WHITE);
    builder.line([-0.49, 0.0], [-0.34, 0.0], 0.003, 0.0, WHITE);
    builder.block([-0.28, 0.0], [0.1, 0.8 * beam, 0.035], shaded(works, 0.85));
    builder.block([0.13, 0.0], [0.12, 0.75 * beam, 0.05], works);
    builder.block([0.1, 0.0], [0.012, 0.012, 0.13], works);
    builder.block([0.1, 0.0], [0.005, 0.07, 0.09], works);
    gun(&mut builder, 0.34, 0.0, 1.0, works);
    (builder, works)
}

fn gun(builder: &mut ShipBuilder, x: f32, base: f32, facing: f32, paint: Paint) {
    builder.drum([x, 0.0], 0.015, base + 0.018, shaded(paint, 1.2));
    builder.bar(vec2(x, 0.0), vec2(x + 0.05 * facing, 0.0), 0.004, [base + 0.01, base + 0.014], paint);
}

fn funnel(builder: &mut ShipBuilder, x: f32, paint: Paint) {
    builder.block([x, 0.0], [0.07, 0.05, 0.06], paint);
    builder.block([x, 0.0], [0.042, 0.028, 0.066], BLACK);
}

/// Two funnels, and missile cells fore and aft.
fn destroyer(draw: &mut Draw) -> Ship {
    let (mut builder, works) = escort(draw);
    for x in [0.015, -0.1] {
        funnel(&mut builder, x + draw.between(-0.01, 0.01), works);
    }
    for middle in [0.25, -0.19] {
        builder.block([middle, 0.0], [0.06, 0.055, 0.01], shaded(works, 0.45));
        spaced([middle - 0.03, middle + 0.03], 3).for_each(|x| builder.block([x, 0.0], [0.008, 0.048, 0.011], works));
    }
    builder.launch()
}

/// One funnel, two radomes, and slanted missile canisters.
fn frigate(draw: &mut Draw) -> Ship {
    let (mut builder, works) = escort(draw);
    builder.block([-0.08, 0.0], [0.3, 0.07, 0.02], shaded(works, 0.9));
    funnel(&mut builder, draw.between(-0.13, -0.09), works);
    builder.dome([-0.27, 0.0, 0.035], 0.018, WHITE);
    builder.dome([0.16, 0.0, 0.05], 0.016, WHITE);
    for (x, side) in [(-0.02, 0.04), (0.02, -0.04)] {
        builder.bar(vec2(x, -side / 2.0), vec2(x + 0.01, side), 0.016, [0.02, 0.034], shaded(works, 1.25));
    }
    builder.launch()
}

/// A hull under a straight flight deck. It gives that deck's paint too.
fn flat_top(draw: &mut Draw, beam: f32, bow: f32) -> (ShipBuilder, Paint) {
    let side = grey(draw, 140.0, 175.0);
    let deck = grey(draw, 70.0, 120.0);
    let mut builder = ShipBuilder::surface_ship(Hull { beam: 0.12, depth: 0.085, bow: 0.25, side, deck });
    let outline = [(-0.5, -beam), (0.3, -beam), (0.5, -bow), (0.5, bow), (0.3, beam), (-0.5, beam)];
    builder.prism(&outline.map(|(x, width)| vec2(x, width / 2.0)), [0.0, 0.004], side, deck);
    (builder, deck)
}

fn island(builder: &mut ShipBuilder, draw: &mut Draw, place: [f32; 2], length: f32) {
    builder.block(place, [length, 0.032, 0.05], grey(draw, 145.0, 185.0));
    builder.dome([place[0] + length / 4.0, place[1], 0.05], 0.009, WHITE);
    builder.block([place[0] - length / 4.0, place[1]], [length / 5.0, 0.016, 0.065], BLACK);
}

/// An angled deck, catapults, and jets.
fn aircraft_carrier(draw: &mut Draw) -> Ship {
    let (mut builder, deck) = flat_top(draw, 0.13, 0.075);
    let port = draw.between(0.11, 0.13);
    let outline = [(-0.42, -0.06), (-0.36, -0.105), (0.16, -0.105), (0.24, -0.06), (0.2, port), (-0.3, 0.85 * port)];
    builder.prism(&outline.map(Vec2::from), [0.0, 0.005], shaded(deck, 1.4), deck);
    for (offset, paint) in [(-0.036, WHITE), (0.0, YELLOW), (0.036, WHITE)] {
        builder.line([-0.49, offset - 0.015], [0.19, offset + port - 0.04], 0.003, 0.005, paint);
    }
    for y in [-0.022, 0.022] {
        builder.line([0.22, 1.4 * y], [0.49, y], 0.003, 0.005, shaded(deck, 0.6));
    }
    let place = [draw.between(-0.25, -0.08), -0.085];
    island(&mut builder, draw, place, 0.07);
    for _ in 0..draw.below(12) {
        let tail = vec2(draw.between(-0.02, 0.17), draw.pick(&[-0.1, -0.05]));
        let paint = grey(draw, 170.0, 205.0);
        builder.prism(
            &[tail + vec2(-0.015, 0.008), tail + vec2(0.015, 0.008), tail + vec2(0.0, 0.045)],
            [0.008, 0.012],
            paint,
            paint,
        );
    }
    builder.launch()
}

/// A long island, and a row of landing spots.
fn helicopter_carrier(draw: &mut Draw) -> Ship {
    let beam = draw.between(0.14, 0.17);
    let (mut builder, deck) = flat_top(draw, beam, 0.75 * beam);
    let length = draw.between(0.18, 0.27);
    island(&mut builder, draw, [0.0, 0.02 - beam / 2.0], length);
    builder.line([-0.49, 0.02], [0.48, 0.02], 0.003, 0.004, draw.pick(&[WHITE, YELLOW]));
    builder.block([-0.25, 0.55 * beam], [0.06, 0.04, 0.0035], shaded(deck, 1.1));
    for x in spaced([-0.48, 0.44], 5 + draw.below(3)) {
        builder.circle([x, 0.035], 0.02, 0.004, WHITE);
        if draw.chance(0.25) {
            builder.block([x, 0.035], [0.05, 0.01, 0.016], shaded(deck, 0.6));
        }
    }
    builder.launch()
}

fn submarine(draw: &mut Draw) -> Ship {
    let diameter = draw.between(0.08, 0.12);
    let paint = grey(draw, 42.0, 78.0);
    let sail = draw.between(0.12, 0.25);
    let mut builder = ShipBuilder::submarine(diameter, paint);
    builder.block([0.05, 0.0], [0.62, 0.32 * diameter, 0.255 * diameter], shaded(paint, 1.15));
    builder.block([sail, 0.0], [0.085, 0.022, 0.085], paint);
    builder.bar(vec2(sail + 0.01, -0.05), vec2(sail + 0.01, 0.05), 0.018, [0.055, 0.058], shaded(paint, 1.2));
    builder.bar(vec2(-0.47, 0.0), vec2(-0.44, 0.0), 0.006, [-diameter / 4.0, 0.035], paint);
    for x in [sail + 0.1, -0.15] {
        builder.circle([x, 0.0], 0.008, 0.255 * diameter, shaded(paint, 2.6));
    }
    builder.launch()
}
