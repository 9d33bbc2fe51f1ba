//! Fuzzes what the server parses itself. Any bytes may be refused, but none may cause a panic.

use bytes::BytesMut;
use compiler::syntax::Cursor;
use pgwire::messages::{DecodeContext, ProtocolVersion};
use postgres::types::Type;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::copy::{Format, Reader};
use crate::decode::{decoded, parameter};
use crate::settings::Settings;
use crate::signature::Prepared;
use crate::types::TYPES;
use crate::{Limits, dialect, encode, login, public, wire};

type Row = Vec<Option<Vec<u8>>>;

const WORDS: &str = "copy ( ) t , to from stdin stdout with csv binary header delimiter null quote format 'x' E'\\t' \
    \"é\" $1 $0 $99999 set local time zone = - 5 declare cursor for fetch subscribe after begin read only rollback \
    savepoint any :: regclass pg_catalog . pg_class operator ~ collate information_schema version current_setting \
    cast as '{a' text [ ] ; ' select show reset close all interval '\\x01' '1.5' bytea default at 'UTC+3' \
    public unnest now format( '%2$I%%' '%s' any( regtype ::regclass cast( nextval( join table é to_char( 'YYé\"'";

/// Small numbers are likelier, as lengths and counts that almost fit.
fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![4 => Just(0), 2 => 0..6u8, 2 => select(&b"{}\",\\\n\r\t.xN'"[..]), 1 => any::<u8>()], 0..most)
}

fn format(options: &str) -> Format {
    Format::parse(&mut Cursor::new(options)).unwrap()
}

fn rows(format: &Format, data: &[u8], step: usize) -> Option<Vec<Row>> {
    let (mut reader, mut rows) = (Reader::new(format), Vec::new());
    for piece in data.chunks(step).map(Some).chain([None]) {
        let mut keep = |record: &super::copy::Record| {
            rows.push(record.values().map(|value| value.map(<[u8]>::to_vec)).collect());
            Ok(())
        };
        reader.read(piece, &mut keep).ok()?;
    }
    Some(rows)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_message_is_read_whole_or_refused(kind in select(&b"QPBDECHSXdcfp?"[..]), body in bytes(40), stage in 0..3) {
        let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
        (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (stage == 0, stage < 2);
        let start = if stage == 2 { vec![kind] } else { Vec::new() };
        let mut input = BytesMut::from(&[&start[..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat()[..]);
        if let (Ok(message), 2) = (wire::decode(&mut input, &context, 1000), stage) {
            prop_assert!(message.is_some() && input.is_empty());
        }
    }

    #[test]
    fn a_value_grows_only_so_much(types in select(&TYPES[..]), is_array: bool, is_binary: bool, value in bytes(40)) {
        let ty = if is_array { types.1 } else { types.0 };
        let text = decoded(&ty, &value, is_binary);
        prop_assert_eq!(parameter(&ty, Some(&value), is_binary).is_ok(), text.is_ok());
        prop_assert!(text.map_or(0, |text| text.len()) < 5000);
    }

    #[test]
    fn a_number_comes_back_from_its_binary_form(digits: i128, shift in 0..127u32, scale in 0..39usize) {
        let digits: i128 = digits >> shift;
        let binary = encode::numeric(digits < 0, &digits.unsigned_abs().to_string(), scale);
        let text = decoded(&Type::NUMERIC, &binary, true).unwrap();
        prop_assert_eq!(text.replace('.', "").parse(), Ok(digits));
        prop_assert_eq!(text.split_once('.').map_or(0, |(_, fraction)| fraction.len()), scale);
    }

    #[test]
    fn copied_rows_do_not_depend_on_where_messages_end(options in select(&["", "csv header", "binary"][..]), data in bytes(60), step in 1..9usize) {
        let data = [if options == "binary" { super::copy::BINARY_HEADER } else { &[] }, &data].concat();
        prop_assert_eq!(rows(&format(options), &data, step), rows(&format(options), &data, 1000));
    }

    #[test]
    fn written_rows_are_read_back(
        options in select(&["", "csv", "(format csv, delimiter ';', escape '\\', null 'x')", "delimiter ','"][..]),
        written in vec(vec(proptest::option::of(bytes(6)), 1..4), 0..4),
    ) {
        let (format, mut data) = (format(options), Vec::new());
        written.iter().for_each(|row| format.write(row.iter().map(Option::as_deref), &mut data));
        prop_assert_eq!(rows(&format, &data, 3), Some(written));
    }

    #[test]
    fn a_statement_is_read_or_refused_at_a_place_inside_it(words in vec(select(WORDS.split(' ').collect::<Vec<_>>()), 0..9), gap in select(&[" ", ""][..])) {
        let (sql, limits) = (words.join(gap), Limits { connections: 1, statement: Default::default(), idle: Default::default() });
        dialect::translate(&sql, &Settings::new(login::User::Reader, limits), &mut |_| false);
        public::as_main(&sql, "t", true);
        super::literals::doubtful(&sql);
        let position = Prepared::new(sql.clone(), &[]).err().and_then(|failure| failure.position);
        prop_assert!(position.is_none_or(|position| sql.is_char_boundary(position)));
    }
}
