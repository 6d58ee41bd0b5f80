; One arm among objects. The changing predicates are those of sim/predicates.py, and each action is a skill of skills.py.
(define (domain manipulation)
  (:requirements :strips :typing :negative-preconditions :disjunctive-preconditions :equality
                 :universal-preconditions :conditional-effects)
  (:types thing - object  movable container marker - thing)
  (:predicates (holding ?o - movable) (lifted ?o - movable) (on ?o - movable ?below - thing)
               (inside ?o - movable ?c - container) (tool-at ?m - marker) (hand-empty) (supports ?b - thing))

  (:action pick
    :parameters (?o - movable)
    :precondition (forall (?x - movable) (and (not (holding ?x)) (not (on ?x ?o))))
    :effect (and (holding ?o) (not (hand-empty)) (forall (?m - marker) (not (tool-at ?m)))))

  (:action lift
    :parameters (?o - movable)
    :precondition (holding ?o)
    :effect (and (lifted ?o)
                 (forall (?b - thing) (not (on ?o ?b)))
                 (forall (?c - container) (not (inside ?o ?c)))))

  (:action place-on
    :parameters (?o - movable ?below - thing)
    :precondition (and (holding ?o) (supports ?below) (not (= ?o ?below))
                       (forall (?x - movable) (or (= ?x ?o) (not (on ?x ?below)))))
    :effect (and (on ?o ?below) (not (holding ?o)) (not (lifted ?o))
                 (forall (?b - thing) (when (not (= ?b ?below)) (not (on ?o ?b))))
                 (forall (?c - container) (not (inside ?o ?c)))))

  (:action place-in
    :parameters (?o - movable ?container - container)
    :precondition (holding ?o)
    :effect (and (inside ?o ?container) (not (holding ?o)) (not (lifted ?o))
                 (forall (?b - thing) (not (on ?o ?b)))
                 (forall (?c - container) (when (not (= ?c ?container)) (not (inside ?o ?c))))))

  (:action put-down
    :parameters (?o - movable)
    :precondition (holding ?o)
    :effect (and (not (holding ?o)) (not (lifted ?o))
                 (forall (?b - thing) (not (on ?o ?b)))
                 (forall (?c - container) (not (inside ?o ?c)))))

  (:action reach
    :parameters (?m - marker)
    :precondition (and)
    :effect (tool-at ?m))

  (:action back-off
    :parameters ()
    :precondition (forall (?x - movable) (not (holding ?x)))
    :effect (and (hand-empty) (forall (?m - marker) (not (tool-at ?m))))))
